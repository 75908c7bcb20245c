package backup

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/filter"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/cluster/internal/webhook"
)

// checkQueues checks the queues of a file whose topics are valid.
func checkQueues(f File) error {
	// A queue's id alone names the folder of its log, so it must be unique among all topics.
	ids := map[string]bool{}
	for _, t := range f.Topics {
		names := map[string]bool{}
		for _, q := range t.Queues {
			err := cmp.Or(checkQueuesAllowed(f), catalog.CheckName("name", q.Name), checkID("id", q.ID), checkSavedQueue(q, t, f.Brokers))
			if _, deleted := f.Deleted[q.LogKey(t.ID).TopicID]; deleted {
				err = errors.New("its id is in deleted_topics too")
			} else if names[q.Name] || ids[q.ID] {
				err = errors.New("an earlier queue has its name or its id")
			}
			if err != nil {
				return fmt.Errorf("topic %q: queue %q: %w", t.Name, q.Name, err)
			}
			names[q.Name], ids[q.ID] = true, true
		}
	}
	return nil
}

func checkQueuesAllowed(f File) error {
	if f.Level < meta.Level2 {
		return fmt.Errorf(`queues need "version": %d or later`, meta.Level2)
	}
	return nil
}

func checkSavedQueue(q meta.SavedQueue, t meta.SavedTopic, brokers map[int]meta.Broker) error {
	if _, err := (catalog.QueueSettings{}).Apply(q.Queue); err != nil {
		return err
	}
	if q.Filter != "" {
		if _, err := filter.Compile(q.Filter); err != nil {
			return err
		}
	}
	if err := checkQueuePush(q.Queue); err != nil {
		return err
	}
	if err := checkPartitionPlacement(q.Log, brokers); err != nil {
		return fmt.Errorf("log: %w", err)
	}
	return checkQueueStartOffsets(q.Queue, t)
}

func checkQueuePush(q meta.Queue) error {
	if q.Push == nil {
		return nil
	}
	if missing := q.Push.MissingSecrets(); len(missing) > 0 && !q.Paused {
		return fmt.Errorf("it lacks %s, so it must be paused", strings.Join(missing, " and "))
	}
	return webhook.Check(*q.Push)
}

func checkQueueStartOffsets(q meta.Queue, t meta.SavedTopic) error {
	named := q.Start == topicio.OriginEarliest.String() || q.Start == topicio.OriginLatest.String()
	if _, err := time.Parse(time.RFC3339, q.Start); err != nil && !named {
		return fmt.Errorf(`start must be "earliest", "latest" or a time such as 2026-01-02T15:04:05Z, not %q`, q.Start)
	}
	seen := map[int]bool{}
	for _, at := range q.Starts {
		switch {
		case at.Partition < 0 || at.Partition >= t.Partitions:
			return fmt.Errorf("starts has partition %d, which the topic does not have", at.Partition)
		case seen[at.Partition]:
			return fmt.Errorf("starts has partition %d twice", at.Partition)
		case at.Offset < 0 || at.Epoch < 0 || at.Epoch > t.Placement[at.Partition].Epoch:
			return fmt.Errorf("the start in partition %d has a negative offset, or an epoch that the partition has not had", at.Partition)
		}
		seen[at.Partition] = true
	}
	return nil
}
