package cluster

import (
	"context"
	"log/slog"
	"os"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// watchedLog shows a test each message, on the goroutine that logs it.
type watchedLog struct {
	slog.Handler
	see func(message string)
}

func (l watchedLog) Handle(ctx context.Context, record slog.Record) error {
	l.see(record.Message)
	return l.Handler.Handle(ctx, record)
}

func (l watchedLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	return watchedLog{l.Handler.WithAttrs(attrs), l.see}
}

// watchLog takes effect when the broker next starts.
func (r *rig) watchLog(id int, see func(message string)) {
	r.nodes[id].config.Logger = slog.New(watchedLog{r.log, see}).With("broker", id)
}

func TestALogThatHangsOnOpeningHoldsUpNoOtherRole(t *testing.T) {
	r := newRig(t, 1)
	stalled := make(chan struct{})
	r.add(2)
	// Holding up whoever reports a log that would not open stands in for a hung disk.
	r.watchLog(2, func(message string) {
		if message == "cannot open a partition" {
			select {
			case stalled <- struct{}{}:
			case <-t.Context().Done():
			}
			<-t.Context().Done()
		}
	})
	r.start(2)
	topic := r.create("orders", 1, 2)
	must(t, os.WriteFile(r.folder(2, Topic{Name: "hung"}), nil, 0o600))
	hung, err := r.nodes[1].Broker.config.topicDefaults().NewTopic("hung", TopicSettings{Replicas: new(1)})
	must(t, err)
	_, err = r.nodes[1].client.CreateTopic(r.ctx(), hung, []meta.Partition{{Replicas: []int{2}, ISR: []int{2}}})
	must(t, err)
	<-stalled
	must(t, r.nodes[1].member.AnnounceStop(r.ctx()))
	r.eventually("broker 2 is to lead", func() bool { return r.state(1, topic).Leader == 2 })
	r.produce(1, topic, "a")
}
