package workload

import (
	"context"
	"fmt"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

// Log is a partition of one of the workload's topics, or the log of its queue.
type Log struct {
	// Folder is the name of the log's folder in a broker's data folder.
	Folder string
	// Topic is empty for the queue's log.
	Topic     string
	Partition int
}

// IsQueue reports whether this is the queue's log.
func (l Log) IsQueue() bool { return l.Topic == "" }

// TopicLogs returns the partitions of the topics that last for the whole run.
func TopicLogs() (logs []Log) {
	for _, topic := range lastingTopics {
		for partition := range *topic.Partitions {
			logs = append(logs, Log{fmt.Sprintf("%s-%d", topic.Name, partition), topic.Name, partition})
		}
	}
	return logs
}

// ElectAndFetch makes a broker the leader of a partition, and fetches from an offset through it. A
// fetch from Topic is added to the history.
func (w *Workload) ElectAndFetch(ctx context.Context, log Log, broker int, from int64) error {
	api := w.BrokerClient(broker)
	if _, err := api.ElectLeader(ctx, log.Topic, log.Partition, openapi.ElectRequest{Broker: broker}); err != nil {
		return err
	}
	if log.Topic == Topic {
		w.extraReader.fetchAndRecord(ctx, log.Partition, from, 20)
		return nil
	}
	_, err := api.FetchPartition(ctx, log.Topic, log.Partition, client.Query{Start: client.At(from)})
	return err
}
