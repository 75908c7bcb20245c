package meta

import (
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
)

// Level is a feature level. A broker's level says which kinds of stored data it
// understands, and a cluster's level says which kinds the cluster may hold. The
// cluster's level is also the format number of its keys in etcd and of its exports.
type Level int

const (
	// Level1 is the level of the first release, whose records state no level.
	Level1 Level = 1
	// Level2 adds records with delivery times, and queues.
	Level2 Level = 2
	// SupportedLevel is the highest level that this release understands.
	SupportedLevel = Level2
)

// LevelKey is the key, under <prefix>/state/, of the ClusterLevel record. A
// cluster at Level1 does not have it.
//
// The key is placed among the known brokers on purpose. A Level1 broker ignores
// kinds of key that it does not know, but it fails on a broker id that is not a
// number. It therefore cannot load or follow the metadata once this key exists.
const LevelKey = KindBrokers + "/feature-level"

// ClusterLevel is the record of a cluster's feature level.
type ClusterLevel struct {
	Level Level `json:"feature_level"`
}

// CheckSupported returns an error if this release must not run in a cluster at the level.
func (l Level) CheckSupported() error {
	if l > SupportedLevel {
		return fmt.Errorf("the cluster is at feature level %d, and this version of Millrace supports levels up to %d; run a newer version", l, SupportedLevel)
	}
	return nil
}

// BrokersDownOrBelowLevel returns the ids, in order, of the known brokers that are down or
// that do not support the level.
func (v *View) BrokersDownOrBelowLevel(level Level) []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.Brokers)), func(id int) bool { return v.Live[id].Level >= level })
}

// setLevel applies a change of LevelKey. It fails on a level that this release
// does not support, so that no view ever holds records of such a level.
func (e *ViewEditor) setLevel(kv *EtcdValue) error {
	record := ClusterLevel{Level: Level1}
	if kv != nil {
		if err := json.Unmarshal(kv.Value, &record); err != nil {
			return fmt.Errorf("etcd key %q: %w", LevelKey, err)
		}
	}
	e.next.Level = record.Level
	return record.Level.CheckSupported()
}

// markBrokersBelowClusterLevel sets Outdated on each live broker whose feature level is below the
// cluster's.
func (v *View) markBrokersBelowClusterLevel() {
	for id, live := range v.Live {
		live.Outdated = live.Level < v.Level
		v.Live[id] = live
	}
}
