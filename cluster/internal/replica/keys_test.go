package replica

import (
	"context"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// during runs call, and lets the followers fetch until it has returned.
func (s *table) during(call func(), followers ...int) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		call()
	}()
	s.poll("the call has returned", func() bool {
		for _, id := range followers {
			s.fetchIfAnswered(id)
		}
		select {
		case <-done:
			return true
		default:
			return false
		}
	})
}

// fetchIfAnswered is like fetch, but allows the leader to answer a parked fetch from another goroutine.
func (s *table) fetchIfAnswered(follower int) {
	r, due := s.replicas[follower], make(chan pendingFetch, 1)
	f, following := r.beginNextFetch(context.Background(), r.state.Leader)
	if !following {
		return
	}
	handshake := peer.FollowerHandshake{Broker: follower, Registration: s.live[follower].Registration}
	s.replicas[r.state.Leader].answerOrParkFetch(handshake, f, func(p pendingFetch) { due <- p })
	if len(due) > 0 {
		_, _ = r.handleReply((<-due).buildReply(nil, maxReplyBytes)) // A refused fetch is sent again.
	}
}

// get reads a key on a broker while the followers fetch. It returns the value, "none" or the error's code.
func (s *table) get(broker int, key string, followers ...int) (value string) {
	s.during(func() {
		found, err := s.replicas[broker].readKey(context.Background(), peer.KeyQuery{Key: []byte(key)})
		if value = "none"; err != nil {
			value = string(apierr.From(err).Code)
		} else if found.Exists {
			for record := range found.Batch.Records() {
				value = string(record.Value)
			}
		}
	}, followers...)
	return value
}

func (s *table) expectGet(want string, broker int, key string, followers ...int) {
	s.Helper()
	if got := s.get(broker, key, followers...); got != want {
		s.Fatalf("broker %d answers %q for the key %s, want %q", broker, got, key, want)
	}
}

// create writes a change on a broker under the condition that its key does not exist, while the followers
// fetch.
func (s *table) create(ctx context.Context, broker int, b store.Batch, followers ...int) (result peer.AppendResult) {
	write := atAnyOffset(b)
	write.Condition = &peer.KeyCondition{NoneMatch: peer.KeyVersions{Any: true}}
	s.during(func() { result = s.replicas[broker].appendAndAwaitCommit(ctx, nil, write) }, followers...)
	return result
}

func (s *table) expectCode(want apierr.Code, result peer.AppendResult) {
	s.Helper()
	if result.Err == nil || result.Err.Code != want {
		s.Fatalf("got %+v, want %s", result, want)
	}
}

func TestAReadByKeySeesOnlyCommittedRecords(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 b=1 -b")
	s.catchUp(2, 3)
	s.put(1, "a=2")
	s.expectGet("1", 1, "a")
	s.expectGet("none", 1, "b", 2, 3)
	s.catchUp(2, 3)
	s.expectGet("2", 1, "a", 2, 3)
}

func TestADeposedLeaderAnswersNeitherAReadNorAFailedCondition(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1")
	s.expectGet("none", 1, "b", 2, 3) // The followers' earlier confirmations must not count.
	s.catchUp(2, 3)
	s.writeState(s.state.WithLeader(2, s.live[2].Registration).WithoutISRMember(1))
	s.deliverState(2, 3)
	s.put(2, "-a")
	s.catchUp(3)
	s.expectGet(string(apierr.LeaderUnavailable), 1, "a")
	s.expectCode(apierr.LeaderUnavailable, s.create(t.Context(), 1, keyed("", "a=2")))
}

func TestEveryPossibleSuccessorMustConfirmAReadWhileEtcdIsDown(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1")
	s.catchUp(2, 3)
	s.etcdDown = true
	s.expectGet("1", 1, "a", 2, 3)
	s.expectGet(string(apierr.LeaderUnavailable), 1, "a", 2)
	s.leaveISR(3)
	s.expectGet("1", 1, "a", 2)

	s.catchUp(3) // The leader proposes to add broker 3 again, and etcd may have applied that.
	s.expectGet(string(apierr.LeaderUnavailable), 1, "a", 2)
}

func TestConcurrentReadsShareOneExchangeWithEachFollower(t *testing.T) {
	s := newTable(t)
	s.catchUp(2, 3)
	r := s.replicas[1]
	rounds := []uint64{r.beginRound(r.leading), r.beginRound(r.leading)}
	s.expectFetches(2, peer.Match, "")
	s.expectFetches(3, peer.Match, "")
	for _, round := range rounds {
		if confirmed, _ := r.roundResult(r.leading, round); !confirmed {
			t.Errorf("round %d is not confirmed", round)
		}
	}
}

func TestANewLeaderAnswersForKeysOnlyAfterItHasCommittedWhatItInherited(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1")
	s.catchUp(2, 3)
	acknowledged := s.writeBatch(1, keyed("", "a=2"))
	s.expectFetches(2, peer.Match)
	s.expectFetches(3, peer.Match)
	s.sendFetch(2)
	if s.sendFetch(3); !acknowledged() {
		t.Fatal("the write is not acknowledged")
	}
	s.elect(2) // Broker 2 has not learned that a=2 is committed.
	ctx, cancel := context.WithTimeout(t.Context(), 2*followersConfirmWait)
	defer cancel()
	if found, err := s.replicas[2].readKey(ctx, peer.KeyQuery{Key: []byte("a")}); err == nil {
		t.Fatalf("broker 2 answers %+v", found.KeyState)
	}
	s.expectGet("2", 2, "a", 1, 3)
}

func TestAConditionSeesUncommittedRecordsAndIsAnsweredOnceTheyCommit(t *testing.T) {
	s := newTable(t)
	s.catchUp(2, 3)
	s.put(1, "a=1")
	ctx, cancel := context.WithTimeout(t.Context(), followersConfirmWait+100*time.Millisecond)
	defer cancel()
	s.expectCode(apierr.Timeout, s.create(ctx, 1, keyed("", "a=2")))
	s.expectCode(apierr.PreconditionFailed, s.create(t.Context(), 1, keyed("", "a=2"), 2, 3))
	s.expectRecords("a=1", 1)
}

func TestARepeatedConditionalWriteGetsItsFirstVersionFromTheNextLeader(t *testing.T) {
	s := newTable(t)
	first := s.create(t.Context(), 1, keyed("request", "a=1"), 2, 3)
	s.put(1, "a=2")
	s.compactEverywhere(2, 3)
	s.elect(2)
	if again := s.create(t.Context(), 2, keyed("request", "a=1"), 1, 3); again != first || first.Err != nil || first.Epoch != 1 {
		t.Fatalf("got %+v, and then %+v", first, again)
	}
}

func TestAWaitingReadIsWokenOnlyByItsKeyOrTheEndOfTheLeadership(t *testing.T) {
	s := newTable(t)
	r, l := s.replicas[1], s.replicas[1].leadership()
	a, b := newSignal(), newSignal()
	r.addKeyWaiter(l, "a", a)
	defer l.keyWaiters.remove("a", a)
	r.addKeyWaiter(l, "b", b)
	defer l.keyWaiters.remove("b", b)
	s.put(1, "c=1 -a")
	s.catchUp(2, 3)
	if <-a; len(b) > 0 {
		t.Fatal("the read of another key was woken")
	}
	s.elect(2)
	<-b
}

func TestADamagedLeaderLeavesKeysToTheNextOne(t *testing.T) {
	s := newTable(t)
	s.put(1, "a=1 a=precious")
	s.catchUp(2, 3)
	s.corrupt(s.folder, 1, "precious")
	s.expectGet(string(apierr.LeaderUnavailable), 1, "a", 2, 3)
	s.expectCode(apierr.LeaderUnavailable, s.create(t.Context(), 1, keyed("", "a=2"), 2, 3))
}
