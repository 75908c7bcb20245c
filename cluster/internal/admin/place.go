package admin

import (
	"maps"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/controller"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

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
	if willing := slices.DeleteFunc(slices.Clone(live), func(id int) bool { return !view.Live[id].Available() }); len(willing) >= topic.Replicas {
		return willing, nil
	}
	return live, nil
}
