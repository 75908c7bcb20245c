package cluster

import (
	"context"
	"log/slog"
	"os"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// stallingLog stands in for a hung disk: it holds up whoever reports a log that would not open.
type stallingLog struct {
	slog.Handler
	stalled chan<- struct{}
	until   <-chan struct{}
}

func (l stallingLog) Handle(ctx context.Context, record slog.Record) error {
	if record.Message == "cannot open a partition" {
		select {
		case l.stalled <- struct{}{}:
		case <-l.until:
		}
		<-l.until
	}
	return l.Handler.Handle(ctx, record)
}

func TestALogThatHangsOnOpeningHoldsUpNoOtherRole(t *testing.T) {
	r := newRig(t, 1)
	stalled := make(chan struct{})
	r.add(2)
	r.nodes[2].config.Logger = slog.New(stallingLog{r.log, stalled, t.Context().Done()})
	r.start(2)
	topic := r.create("orders", 1, 2)
	must(t, os.WriteFile(r.folder(2, Topic{Name: "hung"}), nil, 0o600))
	hung, err := r.nodes[1].Broker.config.newTopic("hung", TopicSettings{Replicas: new(1)})
	must(t, err)
	_, err = r.nodes[1].client.CreateTopic(r.ctx(), hung, []meta.Partition{{Replicas: []int{2}, ISR: []int{2}}})
	must(t, err)
	<-stalled
	must(t, r.nodes[1].member.AnnounceStop(r.ctx()))
	r.eventually("broker 2 is to lead", func() bool { return r.state(1, topic).Leader == 2 })
	r.produce(1, topic, "a")
}
