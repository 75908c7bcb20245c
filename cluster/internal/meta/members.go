package meta

import "slices"

// EtcdMember is a member of the etcd that the brokers embed.
type EtcdMember struct {
	ID uint64 `json:"id,string"`
	// Broker is the id of the broker that runs the member.
	Broker int `json:"broker"`
	// Address is the host and port of that broker's cluster port.
	Address string `json:"address"`
	Learner bool   `json:"learner,omitzero"`
}

// EtcdMembers lists the members of the etcd that the brokers embed.
type EtcdMembers []EtcdMember

// Find returns the member that has the id.
func (ms EtcdMembers) Find(id uint64) (EtcdMember, bool) {
	if i := slices.IndexFunc(ms, func(m EtcdMember) bool { return m.ID == id }); i >= 0 {
		return ms[i], true
	}
	return EtcdMember{}, false
}

// Voters returns the members that are not learners.
func (ms EtcdMembers) Voters() EtcdMembers {
	return slices.DeleteFunc(slices.Clone(ms), func(m EtcdMember) bool { return m.Learner })
}

// Learners returns the members that do not vote.
func (ms EtcdMembers) Learners() EtcdMembers {
	return slices.DeleteFunc(slices.Clone(ms), func(m EtcdMember) bool { return !m.Learner })
}

// Addresses returns the members' addresses.
func (ms EtcdMembers) Addresses() (addresses []string) {
	for _, m := range ms {
		addresses = append(addresses, m.Address)
	}
	return addresses
}

// RoleOf returns a broker's role.
func (ms EtcdMembers) RoleOf(broker int) MetadataRole {
	switch i := slices.IndexFunc(ms, func(m EtcdMember) bool { return m.Broker == broker }); {
	case i < 0:
		return RoleNone
	case ms[i].Learner:
		return RoleLearner
	}
	return RoleVoter
}

// MemberOffer is the part of a registration that names the etcd member which the broker runs, or
// would run if it were added. A broker without a member's files offers an id that was never used,
// so a member that lost its files cannot come back under its old id and vote a second time.
type MemberOffer struct {
	ID      uint64 `json:"id,string"`
	Address string `json:"address"`
}
