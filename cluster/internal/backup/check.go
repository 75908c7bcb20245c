package backup

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/filter"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// idPattern matches the random ids that meta.NewID makes for clusters and topics.
var idPattern = regexp.MustCompile(`^[0-9a-f]{16}$`)

// Check returns an error if the file's contents are incomplete or inconsistent.
func Check(f File) error {
	switch {
	case f.ExportedAt.IsZero():
		return errors.New("exported_at is missing")
	case f.Rebuild != nil:
		return errors.New("unknown field /rebuild")
	case len(f.Brokers) == 0:
		return errors.New("brokers is missing or empty")
	case f.Topics == nil:
		return errors.New(`topics is missing; for none, write "topics": []`)
	case slices.Min(slices.Collect(maps.Keys(f.Brokers))) < 1:
		return errors.New("brokers: an id is a number from 1 up")
	}
	if err := checkID("cluster_id", f.ClusterID); err != nil {
		return err
	}
	for id := range f.Deleted {
		topicID, queueID, isQueue := strings.Cut(id, ".")
		err := checkID("a key of deleted_topics", topicID)
		if isQueue && err == nil {
			err = cmp.Or(checkID("the queue id in a key of deleted_topics", queueID), checkQueuesAllowed(f))
		}
		if err != nil {
			return err
		}
	}
	names, ids := map[string]bool{}, map[string]bool{}
	for _, t := range f.Topics {
		err := cmp.Or(catalog.CheckName("name", t.Name), checkID("id", t.ID), checkSavedTopic(t, f.Brokers), checkLevel2Settings(t.Topic, f.Level))
		if _, deleted := f.Deleted[t.ID]; deleted {
			err = errors.New("its id is in deleted_topics too")
		} else if names[strings.ToLower(t.Name)] || ids[t.ID] {
			err = errors.New("an earlier topic has its name or its id")
		}
		if err != nil {
			return fmt.Errorf("topic %q: %w", t.Name, err)
		}
		names[strings.ToLower(t.Name)], ids[t.ID] = true, true
	}
	return checkQueues(f)
}

func checkID(field, id string) error {
	if !idPattern.MatchString(id) {
		return fmt.Errorf("%s must be 16 hexadecimal digits, not %q", field, id)
	}
	return nil
}

func checkSavedTopic(t meta.SavedTopic, brokers map[int]meta.Broker) error {
	switch {
	case t.Partitions < 1 || len(t.Placement) != t.Partitions:
		return fmt.Errorf("partitions is %d, and placement has %d", t.Partitions, len(t.Placement))
	case t.RetentionMS < 0 || t.RetentionMS > math.MaxInt64/int64(time.Millisecond):
		return fmt.Errorf("retention_ms of %d is out of range; 0 is for ever", t.RetentionMS)
	case t.IdempotencyWindowMS < 0 || t.IdempotencyWindowMS > math.MaxInt64/int64(time.Millisecond):
		return fmt.Errorf("idempotency_window_ms of %d is out of range", t.IdempotencyWindowMS)
	}
	if _, err := (catalog.Defaults{MaxPartitions: t.Partitions}).Apply(t.Topic, catalog.Settings{}); err != nil {
		return err
	}
	if t.MinInSync < 0 || t.MinInSync > t.Replicas {
		return fmt.Errorf("min_in_sync is %d, and replicas %d", t.MinInSync, t.Replicas)
	}
	for index, p := range t.Placement {
		if err := checkPartitionPlacement(p, brokers); err != nil {
			return fmt.Errorf("partition %d: %w", index, err)
		}
	}
	for name, offsets := range t.Groups {
		if err := catalog.CheckName("group", name); err != nil {
			return err
		}
		if len(offsets) != t.Partitions || slices.Min(offsets) < 0 {
			return fmt.Errorf("group %q needs an offset of 0 or more for each of the %d partitions", name, t.Partitions)
		}
		if slices.ContainsFunc(t.LastCommits[name], func(at int64) bool { return at < 0 }) {
			return fmt.Errorf("group %q has a negative time in group_last_commits", name)
		}
	}
	return nil
}

// checkLevel2Settings checks the settings of a topic that a file of the first version cannot have.
func checkLevel2Settings(t meta.Topic, level meta.Level) (err error) {
	if setting := t.Level2Setting(); setting != "" && level < meta.Level2 {
		return fmt.Errorf(`%s needs "version": %d or later`, setting, meta.Level2)
	}
	if t.Require != "" {
		_, err = filter.NewRequirement(t.Require)
	}
	return err
}

func checkPartitionPlacement(p meta.Placement, brokers map[int]meta.Broker) error {
	replica := func(id int) bool { return slices.Contains(p.Replicas, id) }
	known := func(id int) bool { _, ok := brokers[id]; return ok }
	switch {
	case len(p.Replicas) <= len(p.Adding):
		return errors.New("it has no replicas, or only ones that are being added")
	case p.Epoch < 0 || p.Epoch >= math.MaxInt32-EpochGap:
		return fmt.Errorf("leader_epoch %d is out of range", p.Epoch)
	case slices.ContainsFunc(p.Losses, func(l meta.Loss) bool { return l.Epoch > p.Epoch || l.Offset < 0 }):
		return errors.New("a loss has a negative offset, or an epoch after leader_epoch")
	case !slices.IsSortedFunc(p.Losses, func(a, b meta.Loss) int { return cmp.Compare(a.Epoch, b.Epoch) }):
		return errors.New("losses must be in order of leader_epoch")
	}
	return cmp.Or(
		checkBrokerIDs("replicas", p.Replicas, known, "is not in brokers"),
		checkBrokerIDs("isr", p.ISR, replica, "is not in replicas"),
		checkBrokerIDs("adding", p.Adding, replica, "is not in replicas"),
		checkBrokerIDs("target", p.Target, func(id int) bool { return id > 0 }, "is no id"),
		checkBrokerIDs("dropped", p.Dropped, func(id int) bool { return !replica(id) }, "is in replicas"))
}

func checkBrokerIDs(field string, ids []int, allowed func(int) bool, whyNotAllowed string) error {
	for i, id := range ids {
		if slices.Contains(ids[:i], id) {
			return fmt.Errorf("%s has broker %d twice", field, id)
		} else if !allowed(id) {
			return fmt.Errorf("%s has broker %d, which %s", field, id, whyNotAllowed)
		}
	}
	return nil
}
