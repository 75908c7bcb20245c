// Package member keeps one broker registered in etcd. It renews the etcd lease, registers again
// when the lease has expired, and publishes whether the broker is stopping or out of disk space.
package member

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store/iolock"
)

const (
	// renewalsPerTTL is high enough for several renewals in a row to fail before the lease
	// expires.
	renewalsPerTTL = 6
	// expiryCheckInterval is how often a broker that waits for an earlier registration to expire
	// checks that etcd still answers.
	expiryCheckInterval = 500 * time.Millisecond
	// wholeLeasePeriod is how long a broker whose registration was ended early, although it was
	// alive, keeps that from happening again.
	wholeLeasePeriod = time.Minute
)

// ErrIDInUse means that a process with another data folder is registered under the broker's id.
var ErrIDInUse = errors.New("is in use")

// Config describes the broker.
type Config struct {
	ID     int
	Broker meta.Broker
	// TTL is the length of the lease that the broker asks for. etcd may grant a longer one.
	TTL time.Duration
	// Full reports whether the broker's disk is out of space.
	Full func() bool
	// Offer, if set, returns the etcd member that the broker runs or could run.
	Offer  func() meta.MemberOffer
	Client *metastore.Client
	Cache  *metastore.Cache
	Logger *slog.Logger
	// OnEndedEarly, if it is set, is called when the registration has ended before its lease could expire.
	OnEndedEarly func()
}

// Member holds the registration of one broker process. It is safe for concurrent use.
type Member struct {
	Config
	// previous is the broker's record that Register expects to find in etcd: at first the previous
	// process's, and later the one that was last registered.
	previous meta.Broker

	// writeMu is held while the live record is written, and it guards lastAttempt.
	writeMu iolock.Mutex
	// lastAttempt is the etcd lease of the latest call of Register, whether or not that call
	// succeeded.
	lastAttempt meta.Registration

	mu        sync.RWMutex
	current   meta.Registration
	owned     map[meta.Registration]bool
	renewedAt time.Time // renewedAt is when the last successful renewal was sent.
	// grantedTTL is the length of the current registration's lease. It is TTL before the first.
	grantedTTL time.Duration
	stopping   bool
	// wholeLeaseUntil is when the live record stops asking for the whole lease.
	wholeLeaseUntil time.Time
}

// New returns a Member that is not yet registered.
func New(c Config) *Member {
	return &Member{Config: c, grantedTTL: c.TTL, owned: map[meta.Registration]bool{}}
}

// EndPreviousRegistration ends the registration of the broker's previous process, so that the
// cluster can no longer elect that process or add it to an in-sync set. It reports whether that
// process used another data folder.
//
// The caller holds the data folder's lock, so a process that registered from this folder has
// ended, and its lease is revoked. A process that registered from another folder may still be
// running, so its lease is never revoked, only given time to expire.
func (m *Member) EndPreviousRegistration(ctx context.Context) (otherFolder bool, err error) {
	old, wasLive := m.Cache.View().Live[m.ID]
	if wasLive && old.FolderID == m.Broker.FolderID {
		if err := m.Client.RevokeLease(ctx, old.Registration); err != nil {
			return false, err
		}
	}
	view, err := m.awaitUnregistered(ctx)
	if err != nil {
		return false, err
	}
	m.previous = view.Brokers[m.ID]
	return m.previous.FolderID != m.Broker.FolderID, nil
}

// awaitUnregistered waits until no process is registered under the broker's id. Its time limit
// follows from the length of that process's lease. Leases do not expire while etcd is down, so the
// limit only counts time in which etcd answers.
func (m *Member) awaitUnregistered(ctx context.Context) (_ *meta.View, err error) {
	var ttl time.Duration
	if other := m.Cache.View().Live[m.ID].Registration; other != 0 {
		if ttl, err = m.Client.GrantedTTL(ctx, other); err != nil {
			return nil, err
		}
	}
	for waited := time.Duration(0); waited < 2*max(ttl, m.TTL)+2*time.Second; waited += expiryCheckInterval {
		step, cancel := context.WithTimeout(ctx, expiryCheckInterval)
		view, err := m.Cache.Await(step, func(v *meta.View) bool { return v.Live[m.ID].Registration == 0 })
		cancel()
		if err == nil {
			return view, nil
		}
		if _, err := m.Cache.Sync(ctx); err != nil {
			return nil, err
		}
	}
	return nil, m.errIDUnavailable()
}

func (m *Member) errIDUnavailable() error {
	other, known := m.Cache.View().Brokers[m.ID]
	if !known && m.previous.FolderID != "" {
		return fmt.Errorf("the cluster has forgotten broker %d; restart it to join as a new broker", m.ID)
	}
	return fmt.Errorf("broker id %d %w by %s; give each broker its own --id", m.ID, ErrIDInUse, other.URL)
}

// Register registers the broker under a new etcd lease. It can be called again after an error. It
// first revokes the previous attempt's lease, because that attempt may have been committed even
// though it returned an error.
func (m *Member) Register(ctx context.Context) error {
	m.writeMu.Lock()
	defer m.writeMu.Unlock()
	if m.lastAttempt != 0 {
		if err := m.Client.RevokeLease(ctx, m.lastAttempt); err != nil {
			return err
		}
	}
	sent := time.Now()
	registration, granted, err := m.Client.GrantLeaseWithTTL(ctx, m.TTL)
	if err != nil {
		return err
	}
	if granted >= m.TTL+time.Second && granted != m.LeaseTTL() {
		m.Logger.Warn("etcd grants a longer lease than --lease-ttl, so a broker that hangs is replaced later",
			"asked", m.TTL, "granted", granted, "hint", "etcd's shortest lease is 1.5 times its --election-timeout")
	}
	m.lastAttempt = registration
	m.mu.Lock()
	m.owned[registration] = true // This is set first, because the write may commit even if it returns an error.
	m.mu.Unlock()

	revision, err := m.Client.Register(ctx, m.ID, m.previous, m.Broker, m.liveRecord(registration))
	if errors.Is(err, metastore.ErrConflict) {
		return m.errIDUnavailable()
	} else if err != nil {
		return err
	}
	m.previous = m.Broker
	m.mu.Lock()
	m.current, m.renewedAt, m.grantedTTL = registration, sent, granted
	m.mu.Unlock()
	return m.awaitRevisionInView(ctx, revision)
}

// awaitRevisionInView waits, for at most one TTL, until the view includes the write made at revision.
func (m *Member) awaitRevisionInView(ctx context.Context, revision int64) error {
	ctx, cancel := context.WithTimeout(ctx, m.LeaseTTL())
	defer cancel()
	_, err := m.Cache.AwaitRevision(ctx, revision)
	return err
}

// Run keeps the broker registered until ctx ends.
func (m *Member) Run(ctx context.Context) {
	ticker := time.NewTicker(m.LeaseTTL() / renewalsPerTTL)
	defer ticker.Stop()
	for healthy := true; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		err := m.renewOrRegisterAgain(ctx)
		switch {
		case err != nil && healthy && ctx.Err() == nil:
			m.Logger.Warn("cannot renew the registration in etcd", "error", err)
		case err == nil && !healthy:
			m.Logger.Info("the registration in etcd is current again")
		}
		healthy = err == nil
	}
}

func (m *Member) renewOrRegisterAgain(ctx context.Context) error {
	sent := time.Now()
	// The lease is counted from when a renewal was sent, so one that takes long is worth little.
	renewCtx, cancel := context.WithTimeout(ctx, m.LeaseTTL()/3)
	defer cancel()
	err := m.Client.RenewLease(renewCtx, m.Registration())
	if errors.Is(err, metastore.ErrExpired) {
		m.recordEndOfLease()
		return m.Register(ctx)
	} else if err != nil {
		return err
	}
	m.mu.Lock()
	m.renewedAt = sent
	m.mu.Unlock()
	return m.writeLiveRecordIfChanged(renewCtx)
}

// recordEndOfLease logs that the lease has ended. If it cannot have expired yet, other brokers have
// probably taken this one for dead, and the next live record tells them not to repeat that.
func (m *Member) recordEndOfLease() {
	if !m.Connected(time.Now()) {
		m.Logger.Warn("the lease ran out; registering again")
		return
	}
	m.Logger.Warn("the registration was ended early although this broker is running; registering again",
		"hint", "check whether a firewall refuses other brokers' connections to this one, or whether etcd's leader was suspended")
	m.mu.Lock()
	m.renewedAt, m.wholeLeaseUntil = time.Time{}, time.Now().Add(wholeLeasePeriod)
	m.mu.Unlock()
	if m.OnEndedEarly != nil {
		m.OnEndedEarly()
	}
}

// writeLiveRecordIfChanged writes the broker's live record if any of its flags or its offer has changed.
func (m *Member) writeLiveRecordIfChanged(ctx context.Context) error {
	m.writeMu.Lock()
	defer m.writeMu.Unlock()
	want, have := m.liveRecord(m.Registration()), m.Cache.View().Live[m.ID]
	if want.Stopping == have.Stopping && want.Full == have.Full && want.Offer == have.Offer && want.WholeLease == have.WholeLease {
		return nil
	}
	revision, err := m.Client.UpdateLive(ctx, m.ID, want)
	if err != nil {
		return err
	}
	return m.awaitRevisionInView(ctx, revision)
}

func (m *Member) liveRecord(r meta.Registration) meta.Live {
	live := meta.Live{FolderID: m.Broker.FolderID, Full: m.Full(), Level: meta.SupportedLevel, Registration: r}
	if m.Offer != nil {
		live.Offer = m.Offer()
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	live.Stopping, live.WholeLease = m.stopping, time.Now().Before(m.wholeLeaseUntil)
	return live
}

// AnnounceStop marks the broker as stopping, so that the cluster moves its leaderships to other
// brokers.
func (m *Member) AnnounceStop(ctx context.Context) error {
	m.mu.Lock()
	m.stopping = true
	m.mu.Unlock()
	return m.writeLiveRecordIfChanged(ctx)
}

// Leave ends the registration. Call it once Run has returned.
func (m *Member) Leave(ctx context.Context) error {
	if !m.Connected(time.Now()) {
		return nil // The lease has expired, or will expire before etcd answers.
	}
	return m.Client.RevokeLease(ctx, m.Registration())
}

// Stopping reports whether AnnounceStop was called.
func (m *Member) Stopping() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.stopping
}

// Registration returns the newest registration, or 0 if the broker has not registered yet.
func (m *Member) Registration() meta.Registration {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.current
}

// LeaseTTL returns the length that etcd gave the lease of the newest registration.
func (m *Member) LeaseTTL() time.Duration {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.grantedTTL
}

// OwnsRegistration reports whether this process made the registration.
func (m *Member) OwnsRegistration(r meta.Registration) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.owned[r]
}

// ActiveRegistration returns the newest registration if its lease cannot have expired by now, and
// 0 otherwise.
func (m *Member) ActiveRegistration(now time.Time) meta.Registration {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if now.Sub(m.renewedAt) >= m.grantedTTL {
		return 0
	}
	return m.current
}

// Connected reports whether the broker's etcd lease is known not to have expired.
func (m *Member) Connected(now time.Time) bool { return m.ActiveRegistration(now) != 0 }

// CheckConnected returns a MetadataUnavailable error if the broker's etcd lease may have expired,
// or if the metadata in etcd is outdated.
func (m *Member) CheckConnected() error {
	if err := m.Client.Outdated(); err != nil {
		return err
	}
	if !m.Connected(time.Now()) {
		return apierr.New(apierr.MetadataUnavailable, "broker %d has lost touch with etcd", m.ID)
	}
	return nil
}
