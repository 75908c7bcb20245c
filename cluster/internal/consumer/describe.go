package consumer

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/group"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
)

// These limits on the groups that are described together bound the memory of a list.
const (
	maxBatchGroups     = 2048
	maxBatchPartitions = 32768
)

// Group describes a consumer group's members and progress.
type Group struct {
	Name, Topic string
	// Members lists the names of the live members, sorted.
	Members    []string
	Partitions []GroupPartition
}

// GroupPartition is a group's progress in one partition. Its times are in epoch milliseconds.
type GroupPartition struct {
	Partition int
	Member    string // the member that holds the claim, or "" if none does
	Committed int64
	// End and Lag are nil while the partition's end is not known. Lag leaves
	// out records that retention has removed.
	End, Lag *int64
	// LastCommit is when a member last committed an offset, or nil if none is recorded.
	LastCommit *int64
	// OldestUnread is the append time of the first record that is not committed. It is nil if there
	// is no such record, or if OldestUnreadKnown is false.
	OldestUnread      *int64
	OldestUnreadKnown bool
}

// Lag returns the sum of the partitions' lag, or nil if any is not known.
func (g Group) Lag() *int64 {
	var sum int64
	for _, p := range g.Partitions {
		if p.Lag == nil {
			return nil
		}
		sum += *p.Lag
	}
	return &sum
}

// LastCommit returns the latest of the partitions' LastCommit.
func (g Group) LastCommit() (latest *int64) {
	for _, p := range g.Partitions {
		if p.LastCommit != nil && (latest == nil || *p.LastCommit > *latest) {
			latest = p.LastCommit
		}
	}
	return latest
}

// OldestUnread returns the earliest of the partitions' OldestUnread, if all of them are known.
func (g Group) OldestUnread() (earliest *int64, known bool) {
	for _, p := range g.Partitions {
		if !p.OldestUnreadKnown {
			return nil, false
		} else if p.OldestUnread != nil && (earliest == nil || *p.OldestUnread < *earliest) {
			earliest = p.OldestUnread
		}
	}
	return earliest, true
}

// Group describes one of a topic's groups.
func (s *Service) Group(ctx context.Context, t catalog.Topic, name string) (Group, error) {
	ref, err := groupRef(t, name)
	if err != nil {
		return Group{}, err
	}
	groups, err := s.describe(ctx, []group.Subject{{Ref: ref, Partitions: catalog.AllPartitions(t)}})
	if err != nil {
		return Group{}, err
	} else if len(groups) == 0 {
		return Group{}, ref.ErrNotFound()
	}
	return groups[0], nil
}

// GroupQuery selects the groups of a list.
type GroupQuery struct {
	// Topics must be sorted by name. The list begins after the group AfterGroup of the topic AfterTopic.
	Topics                 []catalog.Topic
	AfterTopic, AfterGroup string
	// Wanted, unless it is 0, is how many groups the caller expects to take, so that no more are read ahead.
	Wanted int
	// Partitions, if set, returns the partitions to describe. A topic that has none is left out.
	Partitions func(catalog.Topic) []int
}

// Groups is ListGroups for one topic's groups whose names sort later than after.
func (s *Service) Groups(ctx context.Context, t catalog.Topic, after string) iter.Seq2[Group, error] {
	return s.ListGroups(ctx, GroupQuery{Topics: []catalog.Topic{t}, AfterTopic: t.Name, AfterGroup: after})
}

// ListGroups yields groups by topic and then by name. It stops after it has yielded an error.
func (s *Service) ListGroups(ctx context.Context, q GroupQuery) iter.Seq2[Group, error] {
	return func(yield func(Group, error) bool) {
		subjects, err := s.listSubjects(ctx, q)
		for err == nil && len(subjects) > 0 {
			n := batchLength(subjects, min(cmp.Or(q.Wanted, maxBatchGroups), maxBatchGroups))
			var groups []Group
			groups, err = s.describe(ctx, subjects[:n])
			for _, g := range groups {
				if !yield(g, nil) {
					return
				}
			}
			subjects = subjects[n:]
		}
		if err != nil {
			yield(Group{}, err)
		}
	}
}

// listSubjects returns the groups that q selects.
func (s *Service) listSubjects(ctx context.Context, q GroupQuery) (subjects []group.Subject, _ error) {
	if q.Partitions == nil {
		q.Partitions = catalog.AllPartitions
	}
	var topics []group.Subject
	var topicIDs []string
	for _, t := range q.Topics {
		if partitions := q.Partitions(t); t.Name >= q.AfterTopic && len(partitions) > 0 {
			topics = append(topics, group.Subject{Ref: group.Ref{Topic: t.Name, TopicID: t.ID}, Partitions: partitions})
			topicIDs = append(topicIDs, t.ID)
		}
	}
	names, err := s.client.GroupNames(ctx, topicIDs)
	if err != nil {
		return nil, err
	}
	for i, subject := range topics {
		for _, subject.Group = range names[i] {
			if subject.Topic > q.AfterTopic || subject.Group > q.AfterGroup {
				subjects = append(subjects, subject)
			}
		}
	}
	return subjects, nil
}

// batchLength returns how many of the subjects to describe together, which is at least one.
func batchLength(subjects []group.Subject, maxGroups int) (n int) {
	for partitions := 0; n < min(len(subjects), maxGroups) && partitions < maxBatchPartitions; n++ {
		partitions += len(subjects[n].Partitions)
	}
	return n
}

// describe describes those of the groups that exist. However many they are, it makes one call to each leader.
func (s *Service) describe(ctx context.Context, subjects []group.Subject) ([]Group, error) {
	descriptions, err := s.groups.Describe(ctx, subjects)
	if err != nil {
		return nil, err
	}
	queries, queryOf := peekQueries(descriptions)
	logs := s.topics.PeekMany(ctx, queries)
	groups := make([]Group, len(descriptions))
	for i, d := range descriptions {
		groups[i] = Group{Name: d.Group, Topic: d.Topic, Members: d.Members, Partitions: make([]GroupPartition, len(d.Partitions))}
		for j, p := range d.Partitions {
			q := queryOf[meta.PartitionKey{TopicID: d.TopicID, Index: p.Partition}]
			offset, _ := slices.BinarySearch(queries[q].Offsets, p.Offset)
			groups[i].Partitions[j] = progressIn(p, logs[q].PartitionBounds, logs[q].AppendTime(offset))
		}
	}
	return groups, nil
}

// peekQueries returns a query for each partition that the groups read, with the distinct offsets that they
// have committed there, sorted. queryOf has the index of each partition's query.
func peekQueries(descriptions []group.Description) (queries []topicio.PeekQuery, queryOf map[meta.PartitionKey]int) {
	queryOf = map[meta.PartitionKey]int{}
	for _, d := range descriptions {
		for _, p := range d.Partitions {
			key := meta.PartitionKey{TopicID: d.TopicID, Index: p.Partition}
			q, seen := queryOf[key]
			if !seen {
				q, queryOf[key] = len(queries), len(queries)
				queries = append(queries, topicio.PeekQuery{Key: key})
			}
			queries[q].Offsets = append(queries[q].Offsets, p.Offset)
		}
	}
	for i, q := range queries {
		slices.Sort(q.Offsets)
		queries[i].Offsets = slices.Compact(q.Offsets)
	}
	return queries, queryOf
}

// progressIn combines a group's position with what the partition's leader has said. appendTime is that of
// the position, as topicio.PeekResult.AppendTime returns it.
func progressIn(p group.PartitionDescription, log topicio.PartitionBounds, appendTime int64) GroupPartition {
	progress := GroupPartition{Partition: p.Partition, Member: p.Holder, Committed: p.Offset}
	if p.CommittedAt != 0 {
		progress.LastCommit = new(p.CommittedAt)
	}
	if log.Err != nil || !log.EndKnown {
		return progress
	}
	// The committed offset is above the end if this broker has yet to see an accepted loss of data. Taking
	// the maximum keeps the lag from being negative.
	end := max(log.End, p.Offset)
	progress.End, progress.Lag = &end, new(end-max(p.Offset, log.Start))
	progress.OldestUnreadKnown = *progress.Lag == 0 || appendTime != 0
	if appendTime != 0 && appendTime != topicio.NoRecord {
		progress.OldestUnread = new(appendTime)
	}
	return progress
}
