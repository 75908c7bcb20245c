package restorecheck

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newWriterForBroker1(t testing.TB) *copyWriter {
	dir, err := store.OpenDir(t.TempDir(), store.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, dir.Close()) })
	must(t, dir.SetIdentity(store.Identity{ClusterID: "c", BrokerID: 1}))
	return &copyWriter{dir: dir}
}

func withKey(t testing.TB, view *meta.View, key, value string) *meta.View {
	e := meta.Edit(view)
	must(t, e.Apply(key, &meta.EtcdValue{Value: []byte(value), ModRevision: view.Revision + 1}))
	return e.Finish(view.Revision + 1)
}

func TestOnlyChangesThatTheLogsCannotShowAreWrittenAtOnce(t *testing.T) {
	w, view := newWriterForBroker1(t), new(meta.View)
	for _, step := range []struct{ key, value, written string }{
		{"topics/orders", `{"name":"orders","id":"t","partitions":1}`, "at once"},
		{"partitions/t/0", `{"isr":[1,2,3]}`, "later"},
		{"live/2", `{}`, "never"},
		{"partitions/t/0", `{"isr":[1,2],"leader_epoch":1}`, "later"},
		{"partitions/t/0", `{"isr":[2],"leader_epoch":1}`, "at once"},
		{"topics/orders", `{"name":"orders","id":"t","partitions":1,"retention_ms":5}`, "at once"},
		{"queues/t/q", `{"name":"q","push":{"url":"http://u:SECRET@h","secret":"SECRET","headers":{"A":"SECRET"}}}`, "at once"},
		{"brokers/2", `{}`, "at once"},
		{"deleted/old", `{"pending":[1,2]}`, "at once"},
		{"deleted/old", `{"pending":[2]}`, "never"},
	} {
		view = withKey(t, view, step.key, step.value)
		isSaved := func(save func(*meta.View) error) bool {
			must(t, save(view))
			c, err := ReadCopy(w.dir)
			must(t, err)
			return c.Revision == view.Revision
		}
		written := "never"
		if isSaved(w.saveIfUrgent) {
			written = "at once"
		} else if isSaved(w.saveIfChanged) {
			written = "later"
		}
		if written != step.written {
			t.Errorf("%s = %s is written %s, want %s", step.key, step.value, written, step.written)
		}
	}
	if text, err := w.dir.MetadataCopy(); err != nil || strings.Contains(string(text), "SECRET") || !strings.Contains(string(text), `"push"`) {
		t.Errorf("want the push settings without their secrets, got %s, %v", text, err)
	}
}

// The view has 1,000 topics with 5 partitions each.
func BenchmarkCopy(b *testing.B) {
	e := meta.Edit(new(meta.View))
	for topic := range 1000 {
		id := meta.NewID()
		err := e.Apply(fmt.Sprint("topics/topic", topic), &meta.EtcdValue{Value: fmt.Appendf(nil, `{"name":"topic%d","id":%q,"partitions":5}`, topic, id)})
		for index := range 5 {
			err = errors.Join(err, e.Apply(fmt.Sprint("partitions/", id, "/", index), &meta.EtcdValue{Value: []byte(`{"replicas":[1,2,3],"isr":[1,2,3]}`)}))
		}
		must(b, err)
	}
	w, view := newWriterForBroker1(b), e.Finish(1)
	b.Run("write", func(b *testing.B) {
		for b.Loop() {
			must(b, w.save(view))
		}
		text, err := w.dir.MetadataCopy()
		must(b, err)
		b.ReportMetric(float64(len(text)), "file-bytes")
	})
	b.Run("in-sync change", func(b *testing.B) {
		next := withKey(b, view, "partitions/"+view.Topics["topic0"].ID+"/0", `{"replicas":[1,2,3],"isr":[1,2]}`)
		for b.Loop() {
			must(b, w.saveIfUrgent(next))
		}
	})
}
