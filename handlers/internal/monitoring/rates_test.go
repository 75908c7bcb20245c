package monitoring

import (
	"fmt"
	"slices"
	"testing"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
)

func TestBusiestTopicsComeFirstAsAverages(t *testing.T) {
	recent := map[string]cluster.Traffic{"read": {RecordsOut: 30, BytesOut: 5}, "written": {RecordsIn: 25, BytesIn: 900}}
	for i := range maxListedTopics {
		recent[fmt.Sprint(i)] = cluster.Traffic{RecordsIn: 1}
	}
	topics := busiestTopics(recent)
	if len(topics) != maxListedTopics {
		t.Fatalf("got %d topics, want %d", len(topics), maxListedTopics)
	}
	want := []openapi.TopicRate{{Topic: "read", RecordsOut: 3, BytesOut: 0.5}, {Topic: "written", RecordsIn: 2.5, BytesIn: 90}, {Topic: "0", RecordsIn: 0.1}}
	if !slices.Equal(topics[:3], want) {
		t.Errorf("got %v, want %v", topics[:3], want)
	}
}
