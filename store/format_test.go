package store

import (
	"testing"
)

func TestFolderKeepsFormatOneUntilItIsRaised(t *testing.T) {
	r := newFixture(t, Policy{})
	r.fill(2, 10)
	must(t, r.dir.SetIdentity(Identity{ClusterID: "c1", BrokerID: 3}))
	id := r.dir.Identity()
	r.restart()
	equal(t, "format", r.dir.Format(), 1)

	must(t, r.dir.RaiseFormat())
	r.crash()
	equal(t, "format after raising", r.dir.Format(), 2)
	equal(t, "identity after raising", r.dir.Identity(), id)
	equal(t, "file operations of a second call", len(r.traceOps(func() { must(t, r.dir.RaiseFormat()) })), 0)

	must(t, r.dir.SetIdentity(Identity{ClusterID: "c1", BrokerID: 4}))
	r.crash()
	equal(t, "format after SetIdentity", r.dir.Format(), 2)
}

func TestClosedFolderIsNotRaised(t *testing.T) {
	r := newFixture(t, Policy{})
	r.close()
	wantError(t, r.dir.RaiseFormat(), ErrClosed)
	r.open()
	equal(t, "format", r.dir.Format(), 1)
}

func TestEachFileOperationOfRaiseFormatMayFail(t *testing.T) {
	r := newFixture(t, Policy{})
	count := len(r.traceOps(func() { must(t, r.dir.RaiseFormat()) }))
	eachFault(t, count, func(t *testing.T, n int, failRest bool, recovery func(*fixture)) {
		r := newFixture(t, Policy{})
		id := r.dir.Identity()
		r.failNth(n, failRest)
		err := r.dir.RaiseFormat()
		r.fs.SetHook(nil)
		equal(t, "the format is raised", r.dir.Format() == 2, err == nil)
		recovery(r)
		if err != nil {
			must(t, r.dir.RaiseFormat())
		}
		r.crash()
		equal(t, "format", r.dir.Format(), 2)
		equal(t, "identity", r.dir.Identity(), id)
	})
}
