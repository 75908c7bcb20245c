package openapi

// Move is one copy of one partition on its way between brokers.
type Move struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	// The broker that gives its copy up; null when a copy is added.
	From *int `json:"from" format:"int64" extensions:"x-nullable"`
	// The broker that gets a copy; null when one is dropped.
	To *int `json:"to" format:"int64" extensions:"x-nullable"`
	// What the new copy holds so far; null if no leader answers.
	CopiedBytes *int64 `json:"copied_bytes" format:"int64" extensions:"x-nullable"`
	// What the leader holds, or 0 when a copy is dropped; null if no leader answers.
	TotalBytes *int64 `json:"total_bytes" format:"int64" extensions:"x-nullable"`
}

// MoveList is one page of moves, by topic and partition.
type MoveList struct {
	Moves []Move `json:"moves"`
	// Present while there is more; pass it as "after".
	Next string `json:"next,omitempty"`
}

// LeaderChange is a change of a partition's preferred leader.
type LeaderChange struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	From      int    `json:"from" format:"int64"`
	To        int    `json:"to" format:"int64"`
}

// MoveRequest asks for a rebalance or a drain.
type MoveRequest struct {
	// Returns the plan and changes nothing.
	DryRun bool `json:"dry_run,omitempty"`
}

// MovePlan is what is left to do until the cluster is even, earlier moves included.
type MovePlan struct {
	Moves   []Move         `json:"moves"`
	Leaders []LeaderChange `json:"leaders"`
}
