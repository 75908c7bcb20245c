package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/feature"
	"github.com/millrace-mq/millrace/cluster/internal/filter"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/push"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/cluster/internal/webhook"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Queues creates, alters and deletes work queues. Each call returns once every live broker has applied the change.
type Queues struct {
	updater     *Updater
	features    *feature.Gate
	topics      *topicio.Client
	guard       *push.Guard
	maxPerTopic int
}

// NewQueues returns a Queues that allows each topic at most maxPerTopic queues, and only the
// push URLs that guard allows.
func NewQueues(u *Updater, features *feature.Gate, topics *topicio.Client, guard *push.Guard, maxPerTopic int) *Queues {
	return &Queues{updater: u, features: features, topics: topics, guard: guard, maxPerTopic: maxPerTopic}
}

// PutQueue creates a queue that begins at start, or replaces the settings of the queue
// that has the name. Settings that are not given take their defaults, except that an
// existing queue keeps its ordering and its push secret.
func (a *Queues) PutQueue(ctx context.Context, t catalog.Topic, name string, start topicio.Origin, s catalog.QueueSettings) (created bool, err error) {
	return a.createOrReplace(ctx, t, name, start, s, true)
}

// CreateQueue is like PutQueue, but returns QueueExists instead of replacing a queue's settings.
func (a *Queues) CreateQueue(ctx context.Context, t catalog.Topic, name string, start topicio.Origin, s catalog.QueueSettings) error {
	_, err := a.createOrReplace(ctx, t, name, start, s, false)
	return err
}

func (a *Queues) createOrReplace(ctx context.Context, t catalog.Topic, name string, start topicio.Origin, s catalog.QueueSettings, replace bool) (created bool, err error) {
	if err := catalog.CheckName("queue", name); err != nil {
		return false, err
	}
	if t.Compact {
		return false, apierr.New(apierr.Conflict, "topic %q is compacted, so records could be removed before a queue has delivered them; use a consumer group, or a topic without compact", t.Name)
	}
	q, err := applySettings(catalog.WithDefaultSettings(meta.Queue{Name: name, ID: meta.NewID(), Ordered: true, Start: start.String()}), s)
	if err != nil {
		return false, err
	}
	s.Push = new(cmp.Or(s.Push, &webhook.Settings{}).WithDefaults())
	if _, exists := a.updater.cache.View().Queue(t.ID, name); !exists {
		// Finding the offsets for a start time is slow in a long log. It is therefore done here,
		// before UpdateAndAwaitBrokers makes this broker's other changes of the metadata wait.
		if q.Starts, err = a.locateStartOffsets(ctx, t, start); err != nil {
			return false, err
		}
	}
	err = a.updater.UpdateAndAwaitBrokers(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		topic, err := a.updater.catalog.LookUpSameTopic(view, t)
		if err != nil {
			return 0, err
		}
		old, exists := view.Queue(topic.ID, name)
		if exists && !replace {
			// The caller may use the queue at once, so every broker must have seen it.
			return old.Revision, apierr.New(apierr.QueueExists, "topic %q has a queue %q already", topic.Name, name)
		}
		if created = !exists; exists {
			return a.writeSettings(ctx, topic, old, catalog.WithDefaultSettings(old), s)
		}
		if q.Starts == nil { // The queue has been deleted since the check above.
			if q.Starts, err = a.locateStartOffsets(ctx, t, start); err != nil {
				return 0, err
			}
		}
		withPush, err := a.applyPushSettings(ctx, q, s.Push)
		if err != nil {
			return 0, err
		}
		return a.create(ctx, view, topic, withPush)
	})
	return created, err
}

// locateStartOffsets returns the offsets in the topic at which a new queue begins to read. The
// result is never nil.
func (a *Queues) locateStartOffsets(ctx context.Context, t catalog.Topic, start topicio.Origin) ([]meta.EpochPosition, error) {
	starts, err := topicio.LocateStart(ctx, a.topics, t, start)
	return append([]meta.EpochPosition{}, slices.DeleteFunc(starts, func(p meta.EpochPosition) bool { return p.Offset == 0 })...), err
}

func (a *Queues) create(ctx context.Context, view *meta.View, topic meta.Topic, q meta.Queue) (revision int64, err error) {
	if count := len(view.Queues(topic.ID)); count >= a.maxPerTopic {
		return 0, apierr.New(apierr.Conflict, "topic %q has %d queues, and --max-queues allows no more", topic.Name, count)
	}
	// Raising the cluster's feature level cannot be undone, so it is done only once nothing else
	// can refuse the queue. The exception is a placement that failed because a broker is down,
	// since the feature gate's error explains that case better.
	log, placeErr := placeNewPartitions(view, q.LogTopic(topic), 1)
	if placeErr == nil || len(view.BrokersDownOrBelowLevel(feature.Level2)) > 0 {
		if err := a.features.RaiseIfBelow(ctx, feature.Level2, "a queue"); err != nil {
			return 0, err
		}
	}
	if placeErr != nil {
		return 0, placeErr
	}
	return a.updater.client.CreateQueue(ctx, view, topic, q, log[0])
}

// AlterQueue changes the settings that are given, and leaves the others as they are.
func (a *Queues) AlterQueue(ctx context.Context, t catalog.Topic, name string, s catalog.QueueSettings) error {
	return a.updater.UpdateAndAwaitBrokers(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		topic, old, err := a.updater.catalog.LookUpQueue(view, t, name)
		if err != nil {
			return 0, err
		}
		return a.writeSettings(ctx, topic, old, old, s)
	})
}

// writeSettings replaces the record old with the result of applying the settings to base.
func (a *Queues) writeSettings(ctx context.Context, topic meta.Topic, old, base meta.Queue, s catalog.QueueSettings) (revision int64, err error) {
	q, err := applySettings(base, s)
	if err != nil {
		return 0, err
	}
	if q.Ordered != old.Ordered {
		return 0, apierr.New(apierr.Conflict, "the ordering of queue %q is fixed at creation; create another queue instead", q.Name)
	}
	if q, err = a.applyPushSettings(ctx, q, s.Push); err != nil {
		return 0, err
	}
	return a.updater.client.UpdateQueue(ctx, topic.ID, q)
}

func applySettings(q meta.Queue, s catalog.QueueSettings) (meta.Queue, error) {
	q, err := s.Apply(q)
	if err == nil && q.Filter != "" {
		_, err = filter.Compile(q.Filter)
	}
	return q, err
}

// DeleteQueue deletes a queue and its log. The records stay in the topic.
func (a *Queues) DeleteQueue(ctx context.Context, t catalog.Topic, name string) error {
	return a.updater.UpdateAndAwaitBrokers(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		topic, q, err := a.updater.catalog.LookUpQueue(view, t, name)
		if err != nil {
			return 0, err
		}
		return a.updater.client.DeleteQueue(ctx, topic, q, slices.Sorted(maps.Keys(view.Brokers)))
	})
}

// ElectQueueOwner makes a broker the leader of a queue's log, and so the queue's owner. It follows
// the rules of Placement.Elect.
func (a *Queues) ElectQueueOwner(ctx context.Context, t catalog.Topic, name string, broker int, acceptDataLoss bool) error {
	return a.updater.elect(ctx, 0, broker, acceptDataLoss, func(view *meta.View) (meta.Topic, error) {
		topic, q, err := a.updater.catalog.LookUpQueue(view, t, name)
		return q.LogTopic(topic), err
	})
}
