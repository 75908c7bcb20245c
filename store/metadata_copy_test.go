package store

import (
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace-mq/millrace/store/memfs"
)

const metadataCopyPath = dataPath + "/" + metadataCopyName

func TestTheMetadataCopyIsWholeAfterAnyFailedWriteAndPowerLoss(t *testing.T) {
	for failAt, failed := 0, true; failed; failAt++ {
		r := newFixture(t, Policy{})
		must(t, r.dir.SetMetadataCopy([]byte("the old copy")))
		ops := 0
		r.fs.SetHook(func(memfs.Op) error {
			if ops++; ops == failAt+1 {
				return syscall.ENOSPC
			}
			return nil
		})
		failed = r.dir.SetMetadataCopy([]byte("new")) != nil
		r.fs.SetHook(func(memfs.Op) error { return nil })
		if _, err := r.fs.Size(metadataCopyPath + ".new"); err == nil {
			t.Errorf("a failure of operation %d leaves the unfinished file", failAt)
		}
		r.fs.PowerLoss(uint64(failAt))
		r.open()
		if got, err := r.dir.MetadataCopy(); err != nil || string(got) != "new" && (!failed || string(got) != "the old copy") {
			t.Errorf("after a failure of operation %d: got %q, %v", failAt, got, err)
		}
	}
}

func TestADamagedMetadataCopyIsRefused(t *testing.T) {
	r := newFixture(t, Policy{})
	if got, err := r.dir.MetadataCopy(); got != nil || err != nil {
		t.Fatalf("a new folder has the copy %q, %v", got, err)
	}
	must(t, r.dir.SetMetadataCopy([]byte("contents")))
	whole, err := fs.ReadFile(r.fs.Snapshot(dataPath), metadataCopyName)
	must(t, err)
	for i := range whole {
		flipped := []byte(string(whole))
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, whole[:max(i, 1)]} {
			must(t, r.fs.Overwrite(metadataCopyPath, damaged))
			r.dir.disk.CloseCached(metadataCopyPath)
			if got, err := r.dir.MetadataCopy(); got != nil || err == nil || !strings.Contains(err.Error(), "damaged") {
				t.Fatalf("the file %q gives %q, %v", damaged, got, err)
			}
		}
	}
}
