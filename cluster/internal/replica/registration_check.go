package replica

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// A broker's registration can be ended before its etcd lease would expire, so a leader can be replaced at
// any moment without knowing it. It would then show an end offset below the new leader's. Two rules prevent that:
//
//   - A new leader keeps the old one in the in-sync set for takeoverWait. Until then it can commit
//     nothing that the old leader does not know of.
//   - A leader shows its end only if its registration was confirmed at most takeoverWait before the request
//     arrived, either by etcd or by every broker that could be its successor.
//
// One confirmation serves all of a broker's partitions, and is asked for only while there are reads.

const (
	takeoverWait = 100 * time.Millisecond
	// reconfirmAfter is the least time between two questions to the same source. It is below
	// takeoverWait, so that a steady stream of reads never waits for an answer.
	reconfirmAfter = takeoverWait / 2
	// successorsWait is how long a read waits for the successors' answers before it also asks etcd.
	successorsWait = 20 * time.Millisecond
	// etcdSource stands for etcd where a source of confirmation is named by its broker id.
	etcdSource = 0
)

// registrationCheck obtains and remembers confirmations of this broker's registration.
type registrationCheck struct {
	// ask reports whether a source says that the registration has not ended.
	ask func(ctx context.Context, source int, r meta.Registration) bool
	// ctx ends the questions in progress, and asking counts them.
	ctx    context.Context
	cancel func()
	asking sync.WaitGroup

	mu sync.Mutex
	// answers is kept for each registration, because reads under an old one may still be waiting while
	// reads under the new one arrive.
	answers map[question]*sourceAnswers
	// answered is closed and replaced each time a question ends.
	answered chan struct{}
}

// question asks one source about one registration.
type question struct {
	source       int
	registration meta.Registration
}

// sourceAnswers is what has been said in answer to a question.
type sourceAnswers struct {
	// askedAt is when the latest question was sent, and inProgress is whether it is still unanswered.
	askedAt    time.Time
	inProgress bool
	// confirmedAt is when the last question that got a yes was sent. If a later one got none, failedAt is
	// when that ended.
	confirmedAt, failedAt time.Time
}

func newRegistrationCheck(ask func(context.Context, int, meta.Registration) bool) *registrationCheck {
	c := &registrationCheck{ask: ask, answers: map[question]*sourceAnswers{}, answered: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// confirm reports whether none of the successors can have begun to lead, after the end of registration r,
// more than takeoverWait before the time arrived. It waits for answers until confirmTimeout after that
// time, unless both etcd and a successor have just failed to confirm.
func (c *registrationCheck) confirm(ctx context.Context, r meta.Registration, successors []int, arrived time.Time) bool {
	for len(successors) > 0 {
		confirmed, answered := c.checkAndAsk(r, successors, arrived)
		if answered == nil || time.Since(arrived) >= confirmTimeout {
			return confirmed
		}
		select {
		case <-answered:
		case <-time.After(successorsWait):
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// checkAndAsk is one step of confirm. If the result is still open, answered is closed at the next answer.
func (c *registrationCheck) checkAndAsk(r meta.Registration, successors []int, arrived time.Time) (confirmed bool, answered <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, since := time.Now(), arrived.Add(-takeoverWait)
	allConfirm, anyFailing := true, false
	for _, id := range successors {
		if s := c.askIfDue(id, r, now); !s.confirmedAt.After(since) {
			allConfirm, anyFailing = false, anyFailing || s.failing(now)
		}
	}
	if allConfirm {
		return true, nil
	}
	if etcd := c.answersOf(etcdSource, r); anyFailing || etcd.confirmedAt.After(since) || now.Sub(arrived) >= successorsWait {
		c.askIfDue(etcdSource, r, now)
		if confirmed = etcd.confirmedAt.After(since); confirmed || anyFailing && etcd.failing(now) {
			return confirmed, nil
		}
	}
	return false, c.answered
}

// failing reports whether the source's latest answer is a recent failure.
func (s *sourceAnswers) failing(now time.Time) bool {
	return now.Sub(s.failedAt) < 2*confirmTimeout
}

// answersOf returns what a source has said about the registration, and forgets old answers about others.
// The caller must hold mu.
func (c *registrationCheck) answersOf(source int, r meta.Registration) *sourceAnswers {
	q := question{source, r}
	if c.answers[q] == nil {
		maps.DeleteFunc(c.answers, func(old question, s *sourceAnswers) bool {
			return old.registration != r && !s.inProgress && time.Since(s.askedAt) > time.Minute
		})
		c.answers[q] = new(sourceAnswers)
	}
	return c.answers[q]
}

// askIfDue sends a question to the source, unless one is in progress or recent. The caller must hold mu.
func (c *registrationCheck) askIfDue(source int, r meta.Registration, now time.Time) *sourceAnswers {
	s := c.answersOf(source, r)
	if s.inProgress || now.Sub(s.askedAt) < reconfirmAfter || c.ctx.Err() != nil {
		return s
	}
	s.askedAt, s.inProgress = now, true
	c.asking.Go(func() {
		ctx, cancel := context.WithTimeout(c.ctx, confirmTimeout)
		defer cancel()
		yes := c.ask(ctx, source, r)
		c.mu.Lock()
		defer c.mu.Unlock()
		if s.inProgress = false; yes {
			s.confirmedAt, s.failedAt = now, time.Time{}
		} else {
			s.failedAt = time.Now()
		}
		close(c.answered)
		c.answered = make(chan struct{})
	})
	return s
}

// close ends the questions in progress and waits for them. No more are sent afterwards.
func (c *registrationCheck) close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.asking.Wait()
}

// askAboutRegistration is the registrationCheck's way to ask etcd or another broker.
func (n *localNode) askAboutRegistration(ctx context.Context, source int, r meta.Registration) bool {
	if source == etcdSource {
		current, err := n.client.Registration(ctx, n.self)
		return err == nil && current == r
	}
	answer, err := n.remote(source).Report(ctx, nil)
	// A broker of the first release lists no registrations. While it runs, none is ended early.
	return err == nil && answer.Registration != 0 && (answer.Live == nil || answer.Live[n.self] == r)
}

// confirmEnd clears bounds.EndKnown unless the partition's leadership is confirmed for a request that
// came at the time arrived.
func (n *localNode) confirmEnd(ctx context.Context, r *Replica, bounds *peer.Bounds, arrived time.Time) {
	if !bounds.EndKnown {
		return
	}
	registration, successors, ok := r.possibleSuccessors(bounds.LeaderEpoch)
	bounds.EndKnown = ok && n.registrationCheck.confirm(ctx, registration, successors, arrived)
}

// possibleSuccessors returns the registration under which the replica leads in the epoch, and the brokers
// that can be elected next. ok is false if it no longer leads in that epoch.
func (r *Replica) possibleSuccessors(epoch int32) (_ meta.Registration, successors []int, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leading == nil || r.leading.epoch != epoch {
		return 0, nil, false
	}
	return r.state.LeaderRegistration, r.leading.PossibleSuccessors(), true
}
