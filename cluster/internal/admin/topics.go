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
	"github.com/millrace-mq/millrace/cluster/internal/plan"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Topics creates, alters and deletes topics.
type Topics struct {
	updater  *Updater
	features *feature.Gate
	defaults catalog.Defaults
}

// NewTopics returns a Topics that gives new topics the defaults.
func NewTopics(u *Updater, features *feature.Gate, defaults catalog.Defaults) *Topics {
	return &Topics{updater: u, features: features, defaults: defaults}
}

func (a *Topics) currentDefaults() catalog.Defaults {
	return a.defaults.ForCluster(len(a.updater.cache.View().Brokers))
}

// DefaultTopic returns the topic that CreateTopic would make with no settings.
func (a *Topics) DefaultTopic(name string) (catalog.Topic, error) {
	topic, err := a.currentDefaults().NewTopic(name, catalog.Settings{})
	return catalog.TopicOf(topic), err
}

// CreateTopic creates a topic, and returns once every live broker accepts writes to it.
func (a *Topics) CreateTopic(ctx context.Context, name string, settings catalog.Settings) (catalog.Topic, error) {
	topic, err := a.currentDefaults().NewTopic(name, settings)
	if err = cmp.Or(err, checkRequire(settings)); err != nil {
		return catalog.Topic{}, err
	}
	err = a.updater.UpdateAndAwaitBrokers(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		switch existing, same := view.Topic(name); {
		case same:
			// A caller that gets TopicExists may use the topic at once. Return its revision,
			// so that UpdateAndAwaitBrokers waits until every broker knows the topic.
			return existing.Revision, apierr.New(apierr.TopicExists, "topic %q exists already", name)
		case existing.Name != "":
			return 0, apierr.New(apierr.TopicExists, "topic %q exists, and two names may not differ by letter case alone", existing.Name)
		}
		partitions, err := placeNewPartitions(view, topic, topic.Partitions)
		if err != nil {
			return 0, err
		}
		if err := a.raiseFeatureLevelFor(ctx, topic); err != nil {
			return 0, err
		}
		return a.updater.client.CreateTopic(ctx, topic, partitions)
	})
	return catalog.TopicOf(topic), err
}

// AlterTopic changes a topic's settings, and returns once every live broker has applied them.
// If the replica count changed, the moves for that have been planned but may not have finished.
func (a *Topics) AlterTopic(ctx context.Context, name string, settings catalog.Settings) (catalog.Topic, error) {
	if err := checkRequire(settings); err != nil {
		return catalog.Topic{}, err
	}
	var topic meta.Topic
	err := a.updater.UpdateAndAwaitBrokers(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		old, err := a.updater.catalog.LookUp(view, name)
		if err != nil {
			return 0, err
		}
		if topic, err = a.defaults.Altered(old, settings); err != nil {
			return 0, err
		}
		if topic.Replicas > old.Replicas {
			if _, err := eligibleBrokers(view, topic); err != nil {
				return 0, err
			}
		}
		added, err := placeNewPartitions(view, topic, topic.Partitions-old.Partitions)
		if err != nil {
			return 0, err
		}
		if err := a.raiseFeatureLevelFor(ctx, topic); err != nil {
			return 0, err
		}
		return a.updater.client.UpdateTopic(ctx, topic, added)
	})
	if err == nil && settings.Replicas != nil {
		if _, err := a.updater.writeNewPlacement(ctx, false, func(c plan.Cluster) ([]meta.TopicPartition, error) { return plan.Reconcile(c), nil }); err != nil {
			a.updater.logger.Warn("a topic's moves are left for the controller to plan", "topic", name, "error", err)
		}
	}
	return catalog.TopicOf(topic), err
}

// checkRequire returns an error if the settings have a Require that does not compile.
func checkRequire(s catalog.Settings) (err error) {
	if s.Require != nil && *s.Require != "" {
		_, err = filter.NewRequirement(*s.Require)
	}
	return err
}

// raiseFeatureLevelFor makes sure that every broker understands the topic's settings. Raising the
// level cannot be undone, so it comes after all other checks.
func (a *Topics) raiseFeatureLevelFor(ctx context.Context, topic meta.Topic) error {
	if setting := topic.Level2Setting(); setting != "" {
		return a.features.RaiseIfBelow(ctx, feature.Level2, "the topic setting "+setting)
	}
	return nil
}

// DeleteTopic deletes a topic with its records and its groups. A broker that is down deletes
// its replicas when it returns.
func (a *Topics) DeleteTopic(ctx context.Context, name string) error {
	return a.updater.UpdateAndAwaitBrokers(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		topic, err := a.updater.catalog.LookUp(view, name)
		if err != nil {
			return 0, err
		}
		return a.updater.client.DeleteTopic(ctx, topic, slices.Sorted(maps.Keys(view.Brokers)))
	})
}
