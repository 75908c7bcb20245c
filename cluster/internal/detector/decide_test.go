package detector

import (
	"fmt"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

func TestDecide(t *testing.T) {
	const (
		current  = `{"feature_level":2}`
		stopping = `{"feature_level":2,"stopping":true}`
	)
	// Brokers 1 to 3 are live, broker 1 is the controller, and each broker's registration is ten times its id.
	for _, c := range []struct {
		name string
		// keys replaces values in etcd. An empty value deletes its key.
		keys          map[string]string
		self, suspect int
		witnesses     []int
		want          action
	}{
		{"the controller and one other broker have evidence", nil, 1, 3, []int{1, 2}, revoke},
		{"one link is refused", nil, 1, 3, []int{1}, askForWitnesses},
		{"the controller is still connected", nil, 1, 3, []int{2, 4}, wait},
		{"another broker is the controller", nil, 2, 3, []int{2, 1}, wait},
		{"the suspect is the controller", nil, 2, 1, []int{2, 3}, revoke},
		{"the cluster has two brokers", map[string]string{"live/2": ""}, 1, 3, []int{1}, wait},
		{"the registration has ended", map[string]string{"live/3": "", "live/4": current}, 1, 3, []int{1, 2}, wait},
		{"the last guess was wrong", map[string]string{"live/3": `{"feature_level":2,"whole_lease":true}`}, 1, 3, []int{1, 2}, wait},
		{"the suspect is of the first release", map[string]string{"live/3": `{}`}, 1, 3, []int{1, 2}, wait},
		{"another broker is of the first release", map[string]string{"live/4": `{}`}, 1, 3, []int{1, 2}, wait},
		{"the suspect has stopped cleanly", map[string]string{"live/3": stopping}, 1, 3, []int{1, 2}, wait},
		{"the suspect died while it handed over", map[string]string{
			"live/3": stopping, "topics/t": `{"name":"t","id":"a","partitions":1}`, "partitions/a/0": `{"leader":3,"leader_registration":30}`,
		}, 1, 3, []int{1, 2}, revoke},
	} {
		editor := meta.Edit(&meta.View{})
		for _, keys := range []map[string]string{{"live/1": current, "live/2": current, "live/3": current, "controller": `{"broker":1}`}, c.keys} {
			for key, value := range keys {
				var kv *meta.EtcdValue
				if value != "" {
					kv = &meta.EtcdValue{Value: []byte(value)}
					if _, err := fmt.Sscanf(key, "live/%d", &kv.Lease); err == nil {
						kv.Lease *= 10
					}
				}
				if err := editor.Apply(key, kv); err != nil {
					t.Fatal(err)
				}
			}
		}
		if got := decide(editor.Finish(1), c.self, suspect{c.suspect, meta.Registration(10 * c.suspect)}, c.witnesses); got != c.want {
			t.Errorf("%s: got action %d, want %d", c.name, got, c.want)
		}
	}
}
