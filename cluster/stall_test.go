package cluster

import (
	"context"
	"log/slog"
	"os"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// watchedLog is a log handler that passes each message to a test's callback, on the goroutine
// that logs it.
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

// watchLog makes a broker pass each of its log messages to see, from the next time it starts.
func (tc *testCluster) watchLog(id int, see func(message string)) {
	tc.nodes[id].config.Logger = slog.New(watchedLog{tc.log, see}).With("broker", id)
}

func TestALogThatHangsOnOpeningHoldsUpNoOtherRole(t *testing.T) {
	tc := newTestCluster(t, 1)
	stalled := make(chan struct{})
	tc.add(2)
	// Simulate a hung disk by blocking the goroutine that logs the failure to open a
	// partition.
	tc.watchLog(2, func(message string) {
		if message == "cannot open a partition" {
			select {
			case stalled <- struct{}{}:
			case <-t.Context().Done():
			}
			<-t.Context().Done()
		}
	})
	tc.start(2)
	topic := tc.create("orders", 1, 2)
	must(t, os.WriteFile(tc.folder(2, Topic{Name: "hung"}), nil, 0o600))
	hung, err := tc.nodes[1].Broker.config.topicDefaults().NewTopic("hung", TopicSettings{Replicas: new(1)})
	must(t, err)
	_, err = tc.nodes[1].client.CreateTopic(tc.ctx(), hung, []meta.Partition{{Replicas: []int{2}, ISR: []int{2}}})
	must(t, err)
	<-stalled
	must(t, tc.nodes[1].member.AnnounceStop(tc.ctx()))
	tc.eventually("broker 2 is to lead", func() bool { return tc.state(1, topic).Leader == 2 })
	tc.produce(1, topic, "a")
}
