package backup

import "github.com/millrace-mq/millrace/cluster/internal/meta"

// queueLogs returns the brokers' copies of a queue's log.
func (s *reconciler) queueLogs(topicID string, q meta.SavedQueue) []replicaLog {
	key := q.LogKey(topicID)
	return s.logs[key.TopicID][key.Index]
}

// reconcileQueues places the logs of a topic's queues in the same way as partitions.
//
// It returns the highest epoch that those logs had reached. The topic's epochs must be raised
// from at least there: a queue's log may have been through an earlier restore that the export
// and the topic's logs have not, and its positions then have epochs from above that restore's gap.
func (s *reconciler) reconcileQueues(t *meta.SavedTopic) (highestEpoch int32) {
	for i, q := range t.Queues {
		next, _ := withBestLogsInSync(s.withoutReplacedFolders(q.Log), s.queueLogs(t.ID, q), s.outdated)
		highestEpoch = max(highestEpoch, next.Epoch)
		next.Epoch += EpochGap
		if t.Queues[i].Log = next; len(next.ISR) == 0 {
			s.logger.Warn("no broker has a copy of the queue's log that was in sync, so the queue is offline", "topic", t.Name, "queue", q.Name)
		}
		if q.Push != nil && len(q.Push.MissingSecrets()) > 0 {
			s.logger.Warn("the restored metadata holds no secrets, so the queue that pushes is paused; set them again and resume it",
				"topic", t.Name, "queue", q.Name, "missing", q.Push.MissingSecrets())
		}
	}
	return highestEpoch
}

// withLossesForQueues returns a restored partition with Loss entries added, which tell the topic's
// queues from which offset they must read again. ranked has the partition's logs, with the restored
// one first. A queue that has read only records of the restored log is not moved by these losses.
func withLossesForQueues(p meta.Placement, ranked []replicaLog) meta.Placement {
	restored := ranked[0]
	// The export may record a data loss that is newer than the restored log. From the offset of
	// that loss on, the queues have then read other records than the ones that this log holds.
	end := p.Partition().OffsetAfterLosses(endSharedByInSyncCopies(ranked), restored.LastEpoch)
	// Any election since the export may have accepted a loss, and a queue's log may be older than
	// that election. A queue cannot have read past the start of an epoch before that epoch began.
	for _, start := range restored.LaterEpochs {
		p = p.WithRestoreLoss(start.Epoch, start.Offset)
	}
	return p.WithRestoreLoss(p.Epoch, end)
}

// endSharedByInSyncCopies returns the offset up to which any later leader must have had the records
// of ranked[0].
//
// The end of that log may be too high: if the folders are from a backup, its last records may
// have been replaced afterwards. The stored high watermark may be too low, because it lags after
// a crash. So the result is the end of what all copies share that could have been in sync, which
// are those that reach the stored high watermark.
func endSharedByInSyncCopies(ranked []replicaLog) int64 {
	best, committed := ranked[0], int64(0)
	for _, c := range ranked {
		if c.LastEpoch == best.LastEpoch {
			committed = max(committed, c.Committed)
		}
	}
	end := best.End
	for _, c := range ranked[1:] {
		shared := c.End
		if c.LastEpoch < best.LastEpoch {
			shared = min(shared, best.LastEpochStart)
		} else if c.LastEpoch > best.LastEpoch {
			shared = min(shared, c.LastEpochStart)
		}
		if shared >= committed {
			end = min(end, shared)
		}
	}
	return end
}
