package openapi

// Move is the transfer of one replica of a partition from one broker to another.
type Move struct {
	Topic string `json:"topic"`
	// The name of a queue, if this entry is about that queue's log rather than a partition of the topic. The partition is then 0.
	Queue     string `json:"queue,omitempty"`
	Partition int    `json:"partition"`
	// The broker that loses its replica; null if the move only adds a replica.
	From *int `json:"from" format:"int64" extensions:"x-nullable"`
	// The broker that gets a replica; null if the move only removes a replica.
	To *int `json:"to" format:"int64" extensions:"x-nullable"`
	// The bytes copied to the new replica so far; null if no leader answers.
	CopiedBytes *int64 `json:"copied_bytes" format:"int64" extensions:"x-nullable"`
	// The size of the leader's log, or 0 if the move only removes a replica; null if no leader answers.
	TotalBytes *int64 `json:"total_bytes" format:"int64" extensions:"x-nullable"`
}

// MoveList is one page of moves, by topic and partition. The logs of a topic's queues follow its partitions.
type MoveList struct {
	Moves []Move `json:"moves"`
	// Present if there are more pages. Pass it as "after" to get the next page.
	Next string `json:"next,omitempty"`
}

// LeaderChange is a change of a partition's preferred leader.
type LeaderChange struct {
	Topic string `json:"topic"`
	// The name of a queue, if this entry is about that queue's log rather than a partition of the topic. The partition is then 0.
	Queue     string `json:"queue,omitempty"`
	Partition int    `json:"partition"`
	From      int    `json:"from" format:"int64"`
	To        int    `json:"to" format:"int64"`
}

// MoveRequest asks for a rebalance or a drain.
type MoveRequest struct {
	// If true, the reply shows the planned moves, and none is started.
	DryRun bool `json:"dry_run,omitempty"`
}

// MovePlan lists the moves and leader changes that remain until the cluster is balanced,
// including moves that were started earlier.
type MovePlan struct {
	Moves   []Move         `json:"moves"`
	Leaders []LeaderChange `json:"leaders"`
}
