package simetcd

import (
	"cmp"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// checkTxn finds the faults of a transaction that do not depend on the stored keys. A nested
// transaction may have only as many operations as its parents have left of the limit.
func checkTxn(txn *pb.TxnRequest, opsLeft int) error {
	if opsLeft -= max(len(txn.Compare), len(txn.Success), len(txn.Failure)); opsLeft < 0 {
		return rpctypes.ErrGRPCTooManyOps
	}
	for _, c := range txn.Compare {
		if err := checkKey(c.Key); err != nil {
			return err
		}
	}
	for _, op := range slices.Concat(txn.Success, txn.Failure) {
		if err := checkOp(op, opsLeft); err != nil {
			return err
		}
	}
	return nil
}

func checkOp(op *pb.RequestOp, opsLeft int) error {
	switch op := op.Request.(type) {
	case *pb.RequestOp_RequestRange:
		r := op.RequestRange
		if cmp.Or(r.MinModRevision, r.MaxModRevision, r.MinCreateRevision, r.MaxCreateRevision) != 0 {
			return errUnimplemented("filters by revision")
		}
		return checkKey(r.Key)
	case *pb.RequestOp_RequestPut:
		if op.RequestPut.IgnoreValue || op.RequestPut.IgnoreLease {
			return errUnimplemented("puts that keep the value or the lease")
		}
		return checkKey(op.RequestPut.Key)
	case *pb.RequestOp_RequestDeleteRange:
		return checkKey(op.RequestDeleteRange.Key)
	case *pb.RequestOp_RequestTxn:
		return checkTxn(op.RequestTxn, opsLeft)
	}
	return errUnimplemented("this kind of operation")
}

func checkKey(key []byte) error {
	if len(key) == 0 {
		return rpctypes.ErrGRPCEmptyKey
	}
	return nil
}

// writeSet is what one branch of a transaction may put and delete.
type writeSet struct {
	puts    map[string]bool
	deletes []keyRange
}

// collectWrites fails if a branch may put a key twice, or both put and delete it. It overlooks the
// same cases as etcd: a delete with no end, and a nested put that a later nested delete covers.
func collectWrites(branch []*pb.RequestOp) (*writeSet, error) {
	w := &writeSet{puts: map[string]bool{}}
	for _, op := range branch {
		if r := op.GetRequestDeleteRange(); r != nil && string(r.RangeEnd) != noEnd {
			w.deletes = append(w.deletes, rangeOf(r))
		}
	}
	for _, op := range branch {
		if txn := op.GetRequestTxn(); txn != nil && !w.addNested(txn) {
			return nil, rpctypes.ErrGRPCDuplicateKey
		}
	}
	for _, op := range branch {
		if r := op.GetRequestPut(); r != nil && !w.addPut(string(r.Key)) {
			return nil, rpctypes.ErrGRPCDuplicateKey
		}
	}
	return w, nil
}

// addNested adds both branches of a transaction. They may write the same keys, as only one runs.
func (w *writeSet) addNested(txn *pb.TxnRequest) (ok bool) {
	success, successErr := collectWrites(txn.Success)
	failure, failureErr := collectWrites(txn.Failure)
	if successErr != nil || failureErr != nil {
		return false
	}
	maps.Copy(success.puts, failure.puts)
	for key := range success.puts {
		if !w.addPut(key) {
			return false
		}
	}
	w.deletes = slices.Concat(w.deletes, success.deletes, failure.deletes)
	return true
}

func (w *writeSet) addPut(key string) (ok bool) {
	if w.puts[key] || slices.ContainsFunc(w.deletes, func(r keyRange) bool { return r.contains(key) }) {
		return false
	}
	w.puts[key] = true
	return true
}
