package render

import (
	"encoding/json"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestProduceReplyMatchesItsWireType(t *testing.T) {
	for _, reply := range []openapi.ProduceReply{
		{Partitions: []openapi.AppendedRange{}},
		{
			Count: 2, Duplicates: 1, MissingKeyField: 2, MissingTimestampField: 1,
			Partitions: []openapi.AppendedRange{{Partition: 0, FirstOffset: 41, Count: 1}, {Partition: 2, FirstOffset: 9, Count: 1}},
			Records:    []openapi.RecordPosition{{Partition: 2, Offset: 9}, {Offset: -1, Duplicate: true}, {Partition: 0, Offset: 41}},
			Skipped:    []openapi.SkippedLine{{Line: 2, Code: apierr.InvalidRequest, Message: "not \"x\"\n"}, {Line: 4, Code: apierr.RecordTooLarge}},
		},
	} {
		want, err := json.Marshal(reply)
		if got := ProduceReply(nil, &reply); err != nil || string(got) != string(want) {
			t.Errorf("got %s, want %s and %v", got, want, err)
		}
	}
}
