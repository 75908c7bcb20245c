package membership

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// The sample was written by a real broker. Never change it to make this pass.
func TestTheSampleOfTheRecordOpens(t *testing.T) {
	r, err := folder("../../../cmd/millrace/testdata/formats/v2").load()
	if err != nil || len(r.Voters) != 3 || !slices.Contains(r.Voters, r.Address) || r.Joining {
		t.Errorf("got %+v, %v; want one of three voters", r, err)
	}
}

// The sample was written by a real recovery. Never change it to make this pass.
func TestTheSampleOfTheOriginOpens(t *testing.T) {
	o, err := folder("../../../cmd/millrace/testdata/formats/v2").loadOrigin()
	if err != nil || len(o.Cluster) != 16 || o.ImportedAt == 0 {
		t.Errorf("got %+v, %v", o, err)
	}
}

// The files of the previous member may be the only copy of the metadata that is left.
func TestAJoinThatFailsKeepsThePreviousMembersFiles(t *testing.T) {
	f := folder(t.TempDir())
	for _, member := range []string{"previous", "joining"} {
		if err := os.MkdirAll(filepath.Join(f.path(memberName), member), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := f.setMemberAside(member == "joining"); err != nil {
			t.Fatal(err)
		}
	}
	if left, _ := filepath.Glob(f.path("*/*")); !slices.Equal(left, []string{filepath.Join(f.path(removedName), "previous")}) {
		t.Errorf("got %v", left)
	}
}
