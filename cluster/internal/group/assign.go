package group

// assign returns the member that should own each partition, given the members
// in order of name and each partition's owner, "" for none. Shares differ by at
// most one, and as few partitions as possible leave their owner.
//
// Carrying out any part of the result does not change it, so members that act
// at different times, through different brokers, work towards the same end.
func assign(members, owners []string) []string {
	target := make([]string, len(owners))
	if len(members) == 0 {
		return target
	}
	room := shares(members, owners)
	for p, owner := range owners {
		if room[owner] > 0 {
			target[p] = owner
			room[owner]--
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

// shares returns how many partitions each member gets. The larger shares go
// first to members that would otherwise have to give a partition up.
func shares(members, owners []string) map[string]int {
	owned := make(map[string]int, len(members))
	for _, owner := range owners {
		owned[owner]++
	}
	even, spare := len(owners)/len(members), len(owners)%len(members)
	share := make(map[string]int, len(members))
	for _, member := range members {
		share[member] = even
		if spare > 0 && owned[member] > even {
			share[member]++
			spare--
		}
	}
	for _, member := range members {
		if spare > 0 && share[member] == even {
			share[member]++
			spare--
		}
	}
	return share
}
