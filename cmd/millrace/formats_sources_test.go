package main_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/openapi/client"
	"github.com/millrace-mq/millrace/store"
)

// addSampleSources creates the topic "piped" in a broker's data folder, with a check on records and a
// longer idempotency window. It has marks in a base snapshot, in a later snapshot and in batches, one of
// which was rebuilt, and a forgotten source. It returns the marks.
func addSampleSources(t *testing.T, api *client.Client, dataDir string) []openapi.Source {
	ctx := within(t, testTimeout)
	_, err := api.CreateTopic(ctx, "piped", openapi.TopicSettings{
		Retention: new("1s"), SegmentBytes: new(int64(4096)), Require: new("has(value.id)"), IdempotencyWindow: new("24h"),
	})
	must(t, err)
	produce := func(source string, sequences ...int64) {
		var records []openapi.NewRecord
		for _, n := range sequences {
			records = append(records, openapi.NewRecord{Source: source, Sequence: &n, Value: fmt.Appendf(nil, `{"id":%d}`, n)})
		}
		_, err := api.Produce(ctx, "piped", records, client.ProduceOptions{})
		must(t, err)
	}
	awaitFile := func(pattern string) {
		must(t, testbed.PollUntilOK(ctx, func() error {
			if found, err := filepath.Glob(filepath.Join(dataDir, "piped-0", pattern)); len(found) == 0 {
				return fmt.Errorf("there is no file %s: %w", pattern, err)
			}
			return nil
		}))
	}
	produce("expired", 1<<63-1)
	produce("forgotten", 0)
	awaitFile("*2.marks")
	_, err = api.AlterTopic(ctx, "piped", openapi.TopicSettings{Retention: new(openapi.RetainForever)})
	must(t, err)
	produce("kept", 1, 1, 5)
	must(t, api.ForgetSource(ctx, "piped", "forgotten"))
	produce("kept", 5, 300)
	awaitFile("*7.snapshot")
	marks, err := api.Sources(ctx, "piped")
	must(t, err)
	return marks
}

// checkRequire checks that the topic that addSampleSources made, if the sample has one, still checks
// its records.
func (o opened) checkRequire(api *client.Client) {
	if o.Sources == nil {
		return
	}
	_, err := api.Produce(within(o, testTimeout), "piped", []openapi.NewRecord{{Value: []byte(`{}`)}}, client.ProduceOptions{})
	if !apierr.Is(err, apierr.RecordInvalid) {
		o.Errorf("a record without an id gets %v", err)
	}
}

// onMarks checks the marks that addSampleSources made. Marks expire, so it opens the log with a clock
// that stands at the time of the sample. It does so with the later snapshots, and again without them.
func (o opened) onMarks() {
	if o.Sources == nil {
		return
	}
	topic := o.Holdings.Topics[slices.IndexFunc(o.Holdings.Topics, func(t openapi.Topic) bool { return t.Name == "piped" })]
	for range 2 {
		dir, err := store.OpenDir(o.data, store.Options{Now: func() time.Time { return time.UnixMilli(o.Sources[0].Updated) }})
		must(o, err)
		log, err := dir.Open(store.PartitionID{Topic: topic.Name, TopicID: topic.ID}, store.Policy{})
		must(o, err)
		marks, _, err := log.Marks(false)
		must(o, errors.Join(err, dir.Close()))
		same := func(got store.Mark, want openapi.Source) bool {
			return got == store.Mark{Source: want.Source, Sequence: want.Sequence, Updated: want.Updated}
		}
		if len(marks) != 2 || !slices.EqualFunc(marks, o.Sources, same) {
			o.Errorf("got the marks %+v, want %+v", marks, o.Sources)
		}
		snapshots, err := filepath.Glob(filepath.Join(o.data, "piped-0", "*.snapshot"))
		must(o, err)
		for _, path := range snapshots {
			must(o, os.Remove(path))
		}
	}
}
