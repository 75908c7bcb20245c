package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

const (
	// upkeepInterval is the mean time between two looks at the database file. Each wait is random,
	// so two members that wanted to defragment at the same moment do not collide again.
	upkeepInterval = 500 * time.Millisecond
	// upkeepTimeout limits each round's calls, apart from the defragmentation itself.
	upkeepTimeout = 5 * time.Second
)

// upkeep keeps one member's database file below its quota, so that nobody needs etcdctl. The leader
// compacts and clears the alarm, which both apply to every member. Each member defragments its own file.
type upkeep struct {
	server *etcdserver.EtcdServer
	logger *slog.Logger
	turn   *defragTurn
	// defragmenting is true during a defragmentation, and onDefrag is called after each change of it.
	defragmenting atomic.Bool
	onDefrag      func()

	// space is the latest measurement. Metrics read it, because the server blocks while it defragments.
	space                  atomic.Pointer[Space]
	leaderChanges, defrags atomic.Int64

	// Only run uses these fields.
	previousRevision                     int64
	compactedAt, defragmentedAt, alarmAt time.Time
}

// startUpkeep starts work that ends when the server stops. A server can also stop by itself, and
// GoAttach makes it wait for this work before it closes the database.
func startUpkeep(server *etcdserver.EtcdServer, onDefrag func(), logger *slog.Logger) *upkeep {
	u := &upkeep{server: server, logger: logger, onDefrag: onDefrag, turn: newDefragTurn(server)}
	u.measure()
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		u.countLeaderChangesUntilStopped()
	}()
	server.GoAttach(func() { u.run(ctx) })
	return u
}

// run does the upkeep until ctx ends.
func (u *upkeep) run(ctx context.Context) {
	for failing := false; ; {
		err := u.step(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			u.logger.Warn("cannot free space in the embedded etcd", "error", err)
		}
		failing = err != nil
		if !pause.For(ctx, upkeepInterval/2+rand.N(upkeepInterval)) {
			return
		}
	}
}

func (u *upkeep) step(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	before := u.space.Load()
	if before.nearQuota() {
		// etcd counts a freed page only two commits later, and commits nothing while it refuses writes.
		u.server.KV().Commit()
		u.server.KV().Commit()
	}
	space := u.measure()
	alarmAge := u.trackAlarm(space)
	// While a compaction is freeing pages, it is too early to defragment.
	compacting := space.InUseBytes < before.InUseBytes
	// Compaction stops at the previous round's revision, which healthy watchers have passed.
	revision := u.previousRevision
	u.previousRevision = u.server.KV().Rev()
	switch {
	case u.leads() && space.Alarm && !space.nearQuota():
		return u.clearAlarms(ctx)
	case u.leads() && space.needsEarlyCompaction() && revision > u.server.KV().FirstRev() && time.Since(u.compactedAt) >= earlyCompactionInterval:
		u.compactedAt = time.Now()
		_, err := u.server.Compact(ctx, &etcdserverpb.CompactionRequest{Revision: revision, Physical: true})
		if errors.Is(err, mvcc.ErrCompacted) {
			return nil
		}
		return err
	case !compacting && space.needsDefrag(time.Since(u.defragmentedAt), alarmAge):
		return u.defragment(ctx, space)
	}
	return nil
}

// trackAlarm returns the alarmAge for Space.needsDefrag. It goes on counting if the alarm is cleared
// while this member's file is still near its quota, as the leader does once its own file has shrunk.
func (u *upkeep) trackAlarm(space Space) time.Duration {
	if !space.nearQuota() {
		u.alarmAt = time.Time{}
	} else if space.Alarm && u.alarmAt.IsZero() {
		u.alarmAt = time.Now()
	}
	if u.alarmAt.IsZero() {
		return 0
	}
	return time.Since(u.alarmAt)
}

func (u *upkeep) leads() bool { return u.server.Leader() == u.server.MemberID() }

// measure updates u.space, and logs the start and the end of an alarm.
func (u *upkeep) measure() Space {
	backend := u.server.Backend()
	now := Space{SizeBytes: backend.Size(), InUseBytes: backend.SizeInUse(), QuotaBytes: u.server.Cfg.QuotaBackendBytes, Alarm: len(u.spaceAlarms()) > 0}
	before := u.space.Swap(&now)
	if wasAlarm := before != nil && before.Alarm; now.Alarm && !wasAlarm {
		u.logger.Error("the embedded etcd has reached its space quota and takes no writes; if this lasts, raise --etcd-quota-bytes",
			"size_bytes", now.SizeBytes, "in_use_bytes", now.InUseBytes, "quota_bytes", now.QuotaBytes)
	} else if wasAlarm && !now.Alarm {
		u.logger.Info("the embedded etcd takes writes again", "size_bytes", now.SizeBytes)
	}
	return now
}

func (u *upkeep) spaceAlarms() (alarms []*etcdserverpb.AlarmMember) {
	for _, alarm := range u.server.Alarms() {
		if alarm.Alarm == etcdserverpb.AlarmType_NOSPACE {
			alarms = append(alarms, alarm)
		}
	}
	return alarms
}

// clearAlarms clears every member's space alarm, because one that is down cannot clear its own. A
// running member that is still at its quota raises the alarm again.
func (u *upkeep) clearAlarms(ctx context.Context) error {
	for _, alarm := range u.spaceAlarms() {
		request := &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm}
		if _, err := u.server.Alarm(ctx, request); err != nil {
			return fmt.Errorf("clearing the alarm: %w", err)
		}
	}
	return nil
}

// defragment rewrites the database file, unless it is another member's turn. Raft keeps running
// meanwhile, so no election follows. But the member renews no leases, for seconds if the disk is
// busy. So a leader first hands over to another voter, and the member's broker turns to the others.
func (u *upkeep) defragment(ctx context.Context, before Space) error {
	if !u.turn.take(ctx, before.nearQuota()) {
		return nil
	}
	defer u.turn.release()
	// Despite its name, this only transfers the leadership. It does nothing on a follower or an only voter.
	if err := u.server.TryTransferLeadershipOnShutdown(); err != nil && !before.Alarm {
		return fmt.Errorf("handing over the leadership: %w", err)
	}
	u.setDefragmenting(true)
	defer u.setDefragmenting(false)
	began := time.Now()
	err := u.server.Defragment()
	if u.defragmentedAt = time.Now(); err != nil {
		return fmt.Errorf("defragmenting: %w", err)
	}
	u.defrags.Add(1)
	u.logger.Info("defragmented the embedded etcd", "from_bytes", before.SizeBytes, "to_bytes", u.measure().SizeBytes, "took", time.Since(began))
	return nil
}

func (u *upkeep) setDefragmenting(on bool) {
	if u.defragmenting.Store(on); u.onDefrag != nil {
		u.onDefrag()
	}
}
