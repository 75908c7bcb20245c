package peer

import (
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/store"
)

// KeyVersion identifies one record of a partition. Epoch is the leader epoch in which it was written.
type KeyVersion struct {
	Epoch  int32 `json:"epoch"`
	Offset int64 `json:"offset"`
}

// KeyState says whether a key has a value and, if so, which record holds it.
type KeyState struct {
	Exists  bool       `json:"exists,omitzero"`
	Version KeyVersion `json:"version,omitzero"`
}

// KeyVersions is a set of versions. The zero value is empty, and Any makes it hold every version.
type KeyVersions struct {
	Any      bool         `json:"any,omitzero"`
	Versions []KeyVersion `json:"versions,omitempty"`
}

// Matches reports whether the key exists, and has one of the versions.
func (v KeyVersions) Matches(s KeyState) bool {
	return s.Exists && (v.Any || slices.Contains(v.Versions, s.Version))
}

// KeyCondition says in which states of its key a record may be appended. The zero value allows all.
type KeyCondition struct {
	// Match, unless it is nil, must match the key, and NoneMatch must not.
	Match     *KeyVersions `json:"match,omitzero"`
	NoneMatch KeyVersions  `json:"none_match,omitzero"`
}

// Allows reports whether the condition holds for a key in the given state.
func (c KeyCondition) Allows(s KeyState) bool {
	return (c.Match == nil || c.Match.Matches(s)) && !c.NoneMatch.Matches(s)
}

// AllowsAll reports whether the condition holds in every state, so that the key need not be looked up.
func (c KeyCondition) AllowsAll() bool {
	return c.Match == nil && !c.NoneMatch.Any && len(c.NoneMatch.Versions) == 0
}

// KeyQuery asks a leader for the latest committed record of a key.
type KeyQuery struct {
	Partition meta.PartitionKey `json:"partition"`
	Key       []byte            `json:"key"`
	// Known holds the versions whose record the caller does not need.
	Known KeyVersions `json:"known,omitzero"`
	// AwaitChangeFrom, unless it is nil, delays the answer while the key is in that state, for at most 30
	// seconds. The answer is then empty, and only tells the caller to ask again.
	AwaitChangeFrom *KeyState `json:"await_change_from,omitzero"`
}

// KeyResult is the answer to a KeyQuery.
type KeyResult struct {
	KeyState
	// Batch holds only the key's record. It is empty unless the key exists and the query's Known does not
	// match it.
	Batch store.Batch `json:"-"`
}
