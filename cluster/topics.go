package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/controller"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/plan"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// changeTimeout bounds a change of the metadata, with the wait for its turn.
	changeTimeout = 30 * time.Second
	// spreadTimeout bounds the wait for the brokers to apply a committed change.
	spreadTimeout = 10 * time.Second
)

// Topic looks a topic up in the broker's view of the metadata.
func (b *Broker) Topic(name string) (Topic, error) {
	topic, err := b.lookUp(b.cache.View(), name)
	return publicTopic(topic), err
}

// Topics returns every topic, by name.
func (b *Broker) Topics() []Topic {
	view := b.cache.View()
	topics := make([]Topic, 0, len(view.Topics))
	for _, topic := range view.Topics {
		topics = append(topics, publicTopic(topic))
	}
	slices.SortFunc(topics, func(a, b Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics
}

func (b *Broker) lookUp(view *meta.View, name string) (meta.Topic, error) {
	topic, ok := view.Topic(name)
	if ok {
		return topic, nil
	}
	// A broker that is cut off from etcd may have missed the topic's creation.
	if err := b.checkConnected(); err != nil {
		return meta.Topic{}, err
	}
	if topic.Name != "" {
		return meta.Topic{}, apierr.New(apierr.TopicNotFound, "no topic %q; names are case-sensitive, and there is one named %q", name, topic.Name)
	}
	return meta.Topic{}, apierr.New(apierr.TopicNotFound, "no topic %q; create it with POST /v1/topics", name)
}

// current returns the view's record of the very topic that t was.
func (b *Broker) current(view *meta.View, t Topic) (meta.Topic, error) {
	topic, err := b.lookUp(view, t.Name)
	if err == nil && topic.ID != t.ID {
		return meta.Topic{}, apierr.New(apierr.TopicReplaced, "topic %q was deleted and made anew", t.Name)
	}
	return topic, err
}

func (b *Broker) checkConnected() error {
	if !b.member.Connected(time.Now()) {
		return apierr.New(apierr.MetadataUnavailable, "broker %d has lost touch with etcd", b.config.ID)
	}
	return nil
}

// CreateTopic returns the new topic once it takes writes through any broker.
func (b *Broker) CreateTopic(ctx context.Context, name string, settings TopicSettings) (Topic, error) {
	topic, err := b.config.newTopic(name, settings)
	if err != nil {
		return Topic{}, err
	}
	err = b.changeMetadata(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		switch existing, same := view.Topic(name); {
		case same:
			// Whoever is told so may use it next, so this waits like a creation.
			return existing.Revision, apierr.New(apierr.TopicExists, "topic %q exists already", name)
		case existing.Name != "":
			return 0, apierr.New(apierr.TopicExists, "topic %q exists, and two names may not differ by letter case alone", existing.Name)
		}
		partitions, err := place(view, topic, topic.Partitions)
		if err != nil {
			return 0, err
		}
		return b.client.CreateTopic(ctx, topic, partitions)
	})
	return publicTopic(topic), err
}

// AlterTopic changes a topic's settings, and returns once every live broker
// goes by them. A change of replicas has by then been planned as moves.
func (b *Broker) AlterTopic(ctx context.Context, name string, settings TopicSettings) (Topic, error) {
	var topic meta.Topic
	err := b.changeMetadata(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		old, err := b.lookUp(view, name)
		if err != nil {
			return 0, err
		}
		if topic, err = b.config.alteredTopic(old, settings); err != nil {
			return 0, err
		}
		if topic.Replicas > old.Replicas {
			if _, err := hosts(view, topic); err != nil {
				return 0, err
			}
		}
		added, err := place(view, topic, topic.Partitions-old.Partitions)
		if err != nil {
			return 0, err
		}
		return b.client.UpdateTopic(ctx, topic, added)
	})
	if err == nil && settings.Replicas != nil {
		if _, err := b.replan(ctx, false, func(c plan.Cluster) ([]meta.Placed, error) { return plan.Mend(c), nil }); err != nil {
			b.config.Logger.Warn("a topic's moves are left for the controller to plan", "topic", name, "error", err)
		}
	}
	return publicTopic(topic), err
}

// DeleteTopic deletes a topic with its records and its groups. A broker that
// is down deletes its share when it returns.
func (b *Broker) DeleteTopic(ctx context.Context, name string) error {
	return b.changeMetadata(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		topic, err := b.lookUp(view, name)
		if err != nil {
			return 0, err
		}
		return b.client.DeleteTopic(ctx, topic, slices.Sorted(maps.Keys(view.Brokers)))
	})
}

// place lays new partitions out.
func place(view *meta.View, topic meta.Topic, count int) ([]meta.Partition, error) {
	if count == 0 {
		return nil, nil
	}
	brokers, err := hosts(view, topic)
	if err != nil {
		return nil, err
	}
	return controller.Place(view, brokers, topic, count), nil
}

// hosts returns the brokers that are up and not draining, leaving out those
// that are stopping or full if the topic can do without them.
func hosts(view *meta.View, topic meta.Topic) ([]int, error) {
	live := slices.DeleteFunc(slices.Sorted(maps.Keys(view.Live)), func(id int) bool { return view.Brokers[id].Draining })
	if len(live) < topic.Replicas {
		aside := ""
		if len(live) < len(view.Live) {
			aside = ", not counting those that are draining"
		}
		return nil, apierr.New(apierr.NotEnoughBrokers, "replicas is %d, but the number of live brokers is %d%s", topic.Replicas, len(live), aside)
	}
	if willing := slices.DeleteFunc(slices.Clone(live), func(id int) bool { return !view.Live[id].Willing() }); len(willing) >= topic.Replicas {
		return willing, nil
	}
	return live, nil
}

// changeMetadata calls write with a current view until it meets no conflict, and
// then waits for every live broker to apply the revision that it wrote.
func (b *Broker) changeMetadata(ctx context.Context, write func(context.Context, *meta.View) (revision int64, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	for {
		revision, err := b.tryChange(ctx, write)
		if errors.Is(err, meta.ErrConflict) {
			continue
		}
		if revision != 0 {
			b.spread(ctx, revision)
		}
		return err
	}
}

func (b *Broker) tryChange(ctx context.Context, write func(context.Context, *meta.View) (int64, error)) (int64, error) {
	if err := b.checkConnected(); err != nil {
		return 0, err
	}
	select {
	case b.placing <- struct{}{}:
		defer func() { <-b.placing }()
	case <-ctx.Done():
		return 0, apierr.New(apierr.Timeout, "too many changes of topics or brokers are under way")
	}
	view, err := b.cache.Sync(ctx)
	if err != nil {
		return 0, err
	}
	return write(ctx, view)
}

// spread waits for each live broker to apply the metadata up to revision. The
// change stands whether they do or not, so running out of time is no error.
func (b *Broker) spread(ctx context.Context, revision int64) {
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for id := range b.cache.View().Live {
		calls.Go(func() {
			if err := b.awaitApplied(ctx, id, revision); err != nil {
				b.config.Logger.Warn("a live broker has not confirmed a change", "broker", id, "error", err)
			}
		})
	}
	calls.Wait()
}

// awaitApplied is content with the broker's death, too: it reads the metadata
// afresh before it serves again.
func (b *Broker) awaitApplied(ctx context.Context, id int, revision int64) error {
	dead := func(view *meta.View) bool { return view.Live[id].Registration == 0 }
	callCtx, stop := b.cache.Until(ctx, dead)
	defer stop()
	for {
		err := b.replicas.Node(id).Applied(callCtx, revision)
		if err == nil || !pause.For(callCtx, lastRetryDelay) {
			if dead(b.cache.View()) {
				return nil
			}
			return err
		}
	}
}
