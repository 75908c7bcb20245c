package admin

import (
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/controller"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// placeNewPartitions chooses the brokers for count new partitions of the topic.
func placeNewPartitions(view *meta.View, topic meta.Topic, count int) ([]meta.Partition, error) {
	if count == 0 {
		return nil, nil
	}
	brokers, err := eligibleBrokers(view, topic)
	if err != nil {
		return nil, err
	}
	return controller.Place(view, brokers, topic, count), nil
}

// eligibleBrokers returns the brokers that may get new replicas of the topic, which are those
// that are live and not draining. It leaves out brokers that are stopping or full if enough
// others remain.
func eligibleBrokers(view *meta.View, topic meta.Topic) ([]int, error) {
	running := slices.DeleteFunc(slices.Sorted(maps.Keys(view.Live)), func(id int) bool { return view.Live[id].Outdated })
	live := slices.DeleteFunc(slices.Clone(running), func(id int) bool { return view.Brokers[id].Draining })
	if len(live) < topic.Replicas {
		qualifier := ""
		if len(live) < len(running) {
			qualifier = ", not counting those that are draining"
		}
		return nil, apierr.New(apierr.NotEnoughBrokers, "replicas is %d, but the number of live brokers is %d%s", topic.Replicas, len(live), qualifier)
	}
	if available := slices.DeleteFunc(slices.Clone(live), func(id int) bool { return !view.Live[id].Available() }); len(available) >= topic.Replicas {
		return available, nil
	}
	return live, nil
}
