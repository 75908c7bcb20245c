package replica

import (
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

// parallelOpens is the most logs that are being opened at the same time.
const parallelOpens = 8

// logOpener opens or creates the logs of the partitions that are placed on this broker.
type logOpener struct {
	self     int
	replicas *replicaRegistry
	host     replicaHost
	dir      *store.Dir
	logger   *slog.Logger
	// preexisting holds the partitions whose logs an earlier process created.
	preexisting map[meta.PartitionKey]bool
}

// openMissing opens every partition that the view places on this broker and that is not open
// yet. It returns the partitions that it failed to open.
func (o *logOpener) openMissing(view *meta.View) (unopened []meta.TopicPartition) {
	var wanted []meta.TopicPartition
	for p := range view.Partitions() {
		if slices.Contains(p.Replicas, o.self) && o.replicas.get(p.Key) == nil {
			wanted = append(wanted, p)
		}
	}
	var opening errgroup.Group
	opening.SetLimit(parallelOpens)
	failed := make([]bool, len(wanted))
	for i, p := range wanted {
		opening.Go(func() error {
			failed[i] = !o.open(p)
			return nil
		})
	}
	_ = opening.Wait() // The goroutines log their failures and return nil.
	for i, p := range wanted {
		if failed[i] {
			unopened = append(unopened, p)
		}
	}
	return unopened
}

// open opens one partition's log and adds its replica to the registry. It logs a failure.
func (o *logOpener) open(p meta.TopicPartition) (ok bool) {
	id := logID(p)
	log, err := o.dir.Open(id, storePolicyOf(p.Topic))
	if err != nil {
		o.logger.Error("cannot open a partition", "topic", id.Topic, "partition", id.Partition, "error", err)
		return false
	}
	fresh := !o.preexisting[p.Key] && p.InSync(o.self)
	o.replicas.add(newReplica(o.self, id, log, fresh, o.host, o.logger))
	return true
}

// logID returns the store's identifier for a partition.
func logID(p meta.TopicPartition) store.PartitionID {
	return store.PartitionID{Topic: p.Topic.Name, TopicID: p.Topic.ID, Partition: p.Key.Index}
}

// storePolicyOf returns a topic's settings of segments, retention, keys and rewriting in the store's form.
func storePolicyOf(t meta.Topic) store.Policy {
	return store.Policy{
		SegmentBytes: t.SegmentBytes, Retention: t.Retention(), RetentionBytes: t.RetentionBytes, IdempotencyWindow: t.IdempotencyWindow(),
		Compact: t.Compact, CompactWithin: t.CompactWithin(), TombstoneRetention: t.TombstoneRetention(), Compress: t.Compression != "",
	}
}
