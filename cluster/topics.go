package cluster

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/plan"
	"github.com/millrace-mq/millrace/openapi/apierr"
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
		if _, err := b.replan(ctx, false, func(c plan.Cluster) ([]meta.TopicPartition, error) { return plan.Reconcile(c), nil }); err != nil {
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
