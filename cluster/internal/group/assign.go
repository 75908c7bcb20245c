package group

// assignPartitions returns the member that should hold each partition. members must be sorted by
// name, and holders gives each partition's current member, or "" for none. The members' partition
// counts differ by at most one, and as few partitions as possible change member.
//
// The result stays the same while it is being carried out step by step. Members that act at
// different times, through different brokers, therefore work towards the same assignment.
func assignPartitions(members, holders []string) []string {
	target := make([]string, len(holders))
	if len(members) == 0 {
		return target
	}
	room := partitionsPerMember(members, holders)
	for p, holder := range holders {
		if room[holder] > 0 {
			target[p] = holder
			room[holder]--
		}
	}
	for p := range target {
		if target[p] != "" {
			continue
		}
		for room[members[0]] == 0 {
			members = members[1:]
		}
		target[p] = members[0]
		room[members[0]]--
	}
	return target
}

// partitionsPerMember returns how many partitions each member gets. If the partitions do not divide
// evenly, the extra ones go first to members that would otherwise have to give one up.
func partitionsPerMember(members, holders []string) map[string]int {
	held := make(map[string]int, len(members))
	for _, holder := range holders {
		held[holder]++
	}
	even, spare := len(holders)/len(members), len(holders)%len(members)
	quota := make(map[string]int, len(members))
	for _, member := range members {
		quota[member] = even
		if spare > 0 && held[member] > even {
			quota[member]++
			spare--
		}
	}
	for _, member := range members {
		if spare > 0 && quota[member] == even {
			quota[member]++
			spare--
		}
	}
	return quota
}
