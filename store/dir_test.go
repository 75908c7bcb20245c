package store

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func openOnDisk(t testing.TB, path string) *Dir {
	t.Helper()
	d, err := OpenDir(path, Options{})
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

func TestDataFolderIsLockedAndKeepsItsIdentity(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "data")
	d := openOnDisk(t, path)
	_, err := OpenDir(path, Options{})
	wantMessage(t, err, "another process is using it")

	want := Identity{FolderID: d.Identity().FolderID, ClusterID: "c1", BrokerID: 3, ExternalEtcd: true}
	must(t, d.SetIdentity(Identity{ClusterID: "c1", BrokerID: 3, ExternalEtcd: true}))
	must(t, d.Close())
	equal(t, "identity", openOnDisk(t, path).Identity(), want)
	equal(t, "another folder has the same id", openOnDisk(t, t.TempDir()).Identity().FolderID == want.FolderID, false)
}

func TestDataFolderOfUnknownOwnerOrFormatIsRefused(t *testing.T) {
	for message, contents := range map[string][]byte{
		"identity.json is missing": nil,
		"missing or empty":         {},
		"is unreadable":            []byte("{"),
		"lacks its format":         []byte("{}"),
		"it has format 3":          []byte(`{"format":3,"folder_id":{"shape":"changed"}}`),
	} {
		r := newFixture(t, Policy{})
		r.close()
		r.edit(dataPath+"/identity.json", func([]byte) []byte { return contents })
		for range 2 { // The second attempt shows that the first left no lock and changed nothing.
			wantMessage(t, r.tryOpenDir(), message)
		}
	}
}

func TestOtherNamesAreLeftAlone(t *testing.T) {
	path := t.TempDir()
	others := []string{"etcd", "lost+found", "notes.deleted", "orders-01"}
	for _, name := range others {
		must(t, os.Mkdir(filepath.Join(path, name), 0o700))
	}
	holdings, err := openOnDisk(t, path).Holdings()
	must(t, err)
	equal(t, "holdings", len(holdings), 0)
	for _, name := range others {
		must(t, os.Remove(filepath.Join(path, name)))
	}
}

func TestIDsThatCannotBeFileNamesAreRefused(t *testing.T) {
	d := openOnDisk(t, t.TempDir())
	for _, id := range []PartitionID{
		{"..", "id", 0}, {"a/b", "id", 0}, {"", "id", 0}, {strings.Repeat("t", 201), "id", 0},
		{"t", "", 0}, {"t", "../id", 0}, {"t", "id", -1}, {"t", "id", 1_000_000},
		{"t", "a.b", 0}, {"_t", "a-1.b", 0}, {"_t", "..", 0}, {"_t", "a.b.c", 0}, {"t", strings.Repeat("i", 48), 0},
	} {
		_, err := d.Open(id, Policy{})
		wantMessage(t, err, "topic")
	}
	longest := PartitionID{strings.Repeat("t", 200), strings.Repeat("i", 47), 999_999}
	_, err := d.Open(longest, Policy{})
	must(t, errors.Join(err, d.Remove(longest)))
}

func TestRecreatedTopicHasNoRecordsOfTheOldTopic(t *testing.T) {
	r := newFixture(t, Policy{})
	batches := r.fill(2, 10)
	again := PartitionID{Topic: "orders", TopicID: "second"}
	r.close()
	r.edit(checkpointPath, deleted)
	r.open()
	for range 2 {
		_, err := r.dir.Open(again, Policy{})
		wantMessage(t, err, `belongs to topic id "first"`)
		_, err = r.dir.SetAside(again)
		wantMessage(t, err, `belongs to topic id "first"`)
		must(t, r.dir.Remove(again))
		r.close()
		must(t, r.tryOpenDir())
	}
	r.restart()
	r.expect(batches)

	r.fs.SetFree(0)
	must(t, r.dir.Remove(orders))
	wantError(t, (<-r.appendAsync(batchOf("", "v"))).err, ErrClosed)
	l, err := r.dir.Open(again, Policy{})
	must(t, err)
	equal(t, "state", l.State(), State{LastEpoch: NoEpoch})
	must(t, r.dir.Remove(orders))
	r.expectHoldings(Holding{PartitionID: again})
}

func TestLostPartitionIsReportedAsMissing(t *testing.T) {
	for _, folderToo := range []bool{false, true} {
		r := newFixture(t, Policy{})
		r.fill(1, 10)
		r.close()
		for _, path := range r.files("") {
			r.edit(path, deleted)
		}
		if folderToo {
			r.edit(logPath, deleted)
		}
		must(t, r.tryOpenDir())
		r.expectHoldings(Holding{PartitionID: orders, Missing: true})
		r.restart()
		r.expect(nil)
		r.expectHoldings(Holding{PartitionID: orders})
	}
}

func TestFolderOfUnknownTopicIsSetAsideAndNeverDeleted(t *testing.T) {
	r := newFixture(t, Policy{})
	for _, want := range []string{"/data/aside/orders-0.1", "/data/aside/orders-0.2"} {
		batches := r.fill(1, 10)
		r.close()
		r.edit(checkpointPath, deleted)
		r.edit(dataPath+"/holdings/orders-0.first", deleted)
		must(t, r.tryOpenDir())
		unknown := PartitionID{Topic: "orders"}
		must(t, errors.Join(r.dir.Remove(orders), r.dir.Remove(unknown)))
		r.expectHoldings(Holding{PartitionID: unknown})

		path, err := r.dir.SetAside(unknown)
		must(t, err)
		equal(t, "path", path, want)
		r.expectHoldings()
		r.crash()
		r.expect(nil)
		equal(t, "the bytes set aside", string(r.readFile(path+"/00000000000000000000.log")), string(join(batches)))
	}
}

func TestOneUnreadablePartitionDoesNotStopTheOthers(t *testing.T) {
	r := newFixture(t, Policy{})
	other := PartitionID{Topic: "other", TopicID: "id"}
	_, err := r.dir.Open(other, Policy{})
	must(t, err)
	r.close()
	r.failOperation("read", checkpointPath)
	wantMessage(t, r.tryOpen(), "orders-0")
	r.expectHoldings(Holding{PartitionID: orders}, Holding{PartitionID: other})
	_, err = r.dir.Open(other, Policy{})
	must(t, err)
}

func TestMaintenanceRunsByItself(t *testing.T) {
	l, err := openOnDisk(t, t.TempDir()).Open(orders, Policy{Retention: 1})
	must(t, err)
	span, err := l.Append(batchOf("", "v"), 0, AnyOffset)
	must(t, err)
	l.Commit(span.Next)
	eventually(t, "retention has emptied the log", func() bool { return l.State().Start == 1 })
}
