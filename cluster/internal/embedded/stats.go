package embedded

// Stats describes a running member, for metrics.
type Stats struct {
	Space
	HasLeader, IsLeader             bool
	LeaderChanges, Defragmentations int64
}

// Stats does no I/O, and does not wait for a defragmentation. Its Space may be a second old.
func (s *Server) Stats() Stats {
	u := s.upkeep
	return Stats{
		Space: *u.space.Load(), HasLeader: u.server.Leader() != 0, IsLeader: u.leads(),
		LeaderChanges: u.leaderChanges.Load(), Defragmentations: u.defrags.Load(),
	}
}

func (u *upkeep) countLeaderChangesUntilStopped() {
	for {
		select {
		case <-u.server.LeaderChangedNotify():
			u.leaderChanges.Add(1)
		case <-u.server.StoppingNotify():
			return
		}
	}
}
