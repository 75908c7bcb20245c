package filter

import (
	"fmt"
	"hash/maphash"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// maxRequestCost limits the cost of checking all the records of one produce request.
const maxRequestCost = 512 << 20

// Requirement is a topic's require setting, compiled to check the records of one produce request.
// It is not safe for concurrent use.
type Requirement struct {
	expression string
	filter     *Filter
	now        int64 // stands for the time of append, which is not known yet
	cost       int
	refused    int
	record     store.Record
}

// Compiling takes longer than a small produce request, so Requirements are reused. Expressions are
// hashed to a fixed number of pools. Two that get the same pool are only compiled more often.
var (
	requirementPools [1024]sync.Pool
	requirementSeed  = maphash.MakeSeed()
)

func requirementPool(expression string) *sync.Pool {
	return &requirementPools[maphash.String(requirementSeed, expression)%uint64(len(requirementPools))]
}

// NewRequirement returns a Requirement for one request. Call Free afterwards, so that it can be
// reused. The errors are those of Compile. The expression also may not use the variable offset,
// because a record is checked before it has one.
func NewRequirement(expression string) (*Requirement, error) {
	q, _ := requirementPool(expression).Get().(*Requirement)
	if q == nil || q.expression != expression {
		f, err := Compile(expression)
		if err != nil {
			cause := apierr.From(err)
			return nil, apierr.New(cause.Code, "require: %s", cause.Message)
		}
		if f.usesOffset {
			return nil, apierr.New(apierr.InvalidFilter, "require cannot use offset, because a record is checked before it has one")
		}
		q = &Requirement{expression: expression, filter: f}
	}
	q.now, q.cost, q.refused = time.Now().UnixMilli(), 0, 0
	return q, nil
}

// Free returns q to a pool. It must not be used afterwards.
func (q *Requirement) Free() { requirementPool(q.expression).Put(q) }

// Refused returns the number of records for which Check has returned RecordInvalid.
func (q *Requirement) Refused() int { return q.refused }

// Check returns RecordInvalid unless the expression is true for r, which is about to be appended to
// the partition. It returns RequestTooLarge once the request's checks have cost too much. It keeps
// no reference to r.
func (q *Requirement) Check(partition int, r *store.Record) error {
	if q.cost > maxRequestCost {
		return apierr.New(apierr.RequestTooLarge,
			"checking the records against the topic's require is over the limit of %d units of cost; split them into several requests", maxRequestCost)
	}
	q.record = *r
	if !r.HasTimestamp {
		q.record.Timestamp = q.now
	}
	if r.DelayMS > 0 {
		q.record.DeliverAt = q.now + r.DelayMS
	}
	satisfied, cost, err := q.filter.evaluate(partition, &q.record)
	q.record, q.cost = store.Record{}, q.cost+cost
	if satisfied {
		return nil
	}
	q.refused++
	reason := "it is false"
	if err != nil {
		reason = fmt.Sprintf("it cannot be evaluated: %.200v", err)
	}
	return apierr.New(apierr.RecordInvalid, "the record does not satisfy the topic's require, %.200s, because %s", q.expression, reason)
}
