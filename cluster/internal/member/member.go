// Package member keeps one broker registered in etcd: it holds the lease,
// registers again when the lease has run out, and publishes whether the broker
// is stopping or out of disk space.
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
)

const (
	// renewalsPerTTL leaves room for several renewals in a row to fail.
	renewalsPerTTL = 6
	// vacancyStep is how often a wait for a predecessor checks that etcd answers.
	vacancyStep = 500 * time.Millisecond
)

// Config describes the broker.
type Config struct {
	ID     int
	Broker meta.Broker
	TTL    time.Duration
	// Full reports whether the broker's disk is out of room.
	Full   func() bool
	Client *metastore.Client
	Cache  *metastore.Cache
	Logger *slog.Logger
}

// Member is one process's membership.
type Member struct {
	Config
	// predecessor is the broker's record as the previous process left it.
	predecessor meta.Broker

	writing sync.Mutex // orders writes of the live record
	// attempted is the lease of the latest Register, whatever came of it. It needs writing.
	attempted meta.Registration

	mu        sync.RWMutex
	current   meta.Registration
	held      map[meta.Registration]bool
	renewedAt time.Time // when the last successful renewal was sent
	stopping  bool
}

// New returns a Member that is not yet registered.
func New(c Config) *Member { return &Member{Config: c, held: map[meta.Registration]bool{}} }

// EndPreviousRegistration ends the registration of the broker's previous process, so that
// nothing more can be credited to it, and reports whether that process used
// another data folder. The caller holds the data folder's lock, which proves
// that a registration made from this folder has no process behind it. One made
// from elsewhere may have, so it is given time to expire and never revoked.
func (m *Member) EndPreviousRegistration(ctx context.Context) (otherFolder bool, err error) {
	old, wasLive := m.Cache.View().Live[m.ID]
	if wasLive && old.FolderID == m.Broker.FolderID {
		if err := m.Client.Revoke(ctx, old.Registration); err != nil {
			return false, err
		}
	}
	view, err := m.awaitVacancy(ctx)
	if err != nil {
		return false, err
	}
	m.predecessor = view.Brokers[m.ID]
	return m.predecessor.FolderID != m.Broker.FolderID, nil
}

// awaitVacancy waits until the id is not registered. No lease expires while
// etcd is away, so only the time in which it answers counts.
func (m *Member) awaitVacancy(ctx context.Context) (*meta.View, error) {
	for waited := time.Duration(0); waited < 2*m.TTL+2*time.Second; waited += vacancyStep {
		step, cancel := context.WithTimeout(ctx, vacancyStep)
		view, err := m.Cache.Await(step, func(v *meta.View) bool { return v.Live[m.ID].Registration == 0 })
		cancel()
		if err == nil {
			return view, nil
		}
		if _, err := m.Cache.Sync(ctx); err != nil {
			return nil, err
		}
	}
	return nil, m.errTaken()
}

func (m *Member) errTaken() error {
	other, known := m.Cache.View().Brokers[m.ID]
	if !known && m.predecessor.FolderID != "" {
		return fmt.Errorf("the cluster has forgotten broker %d; restart it to join as a new broker", m.ID)
	}
	return fmt.Errorf("broker id %d is in use by %s; give each broker its own --id", m.ID, other.URL)
}

// Register makes the broker live under a new lease. It may be repeated: it first
// ends the attempt before, which may have been applied although it failed.
func (m *Member) Register(ctx context.Context) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.attempted != 0 {
		if err := m.Client.Revoke(ctx, m.attempted); err != nil {
			return err
		}
	}
	sent := time.Now()
	registration, err := m.Client.Grant(ctx, m.TTL)
	if err != nil {
		return err
	}
	m.attempted = registration
	m.mu.Lock()
	m.held[registration] = true // from here on: the write may commit even if it fails
	m.mu.Unlock()

	revision, err := m.Client.Register(ctx, m.ID, m.predecessor, m.Broker, m.record(registration))
	if errors.Is(err, metastore.ErrConflict) {
		return m.errTaken()
	} else if err != nil {
		return err
	}
	m.predecessor = m.Broker
	m.mu.Lock()
	m.current, m.renewedAt = registration, sent
	m.mu.Unlock()
	return m.seen(ctx, revision)
}

func (m *Member) seen(ctx context.Context, revision int64) error {
	ctx, cancel := context.WithTimeout(ctx, m.TTL)
	defer cancel()
	_, err := m.Cache.AwaitRevision(ctx, revision)
	return err
}

// Run keeps the broker registered until ctx ends.
func (m *Member) Run(ctx context.Context) {
	ticker := time.NewTicker(m.TTL / renewalsPerTTL)
	defer ticker.Stop()
	for healthy := true; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		err := m.renew(ctx)
		switch {
		case err != nil && healthy && ctx.Err() == nil:
			m.Logger.Warn("cannot renew the registration in etcd", "error", err)
		case err == nil && !healthy:
			m.Logger.Info("the registration in etcd is current again")
		}
		healthy = err == nil
	}
}

func (m *Member) renew(ctx context.Context) error {
	sent := time.Now()
	// A short deadline lets the next renewal try another etcd member in time.
	renewCtx, cancel := context.WithTimeout(ctx, m.TTL/3)
	defer cancel()
	err := m.Client.Renew(renewCtx, m.Registration())
	if errors.Is(err, metastore.ErrExpired) {
		m.Logger.Warn("the lease ran out; registering again")
		return m.Register(ctx)
	} else if err != nil {
		return err
	}
	m.mu.Lock()
	m.renewedAt = sent
	m.mu.Unlock()
	return m.publish(renewCtx)
}

// publish writes the live record if etcd's differs from it.
func (m *Member) publish(ctx context.Context) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	want, have := m.record(m.Registration()), m.Cache.View().Live[m.ID]
	if want.Stopping == have.Stopping && want.Full == have.Full {
		return nil
	}
	revision, err := m.Client.UpdateLive(ctx, m.ID, want)
	if err != nil {
		return err
	}
	return m.seen(ctx, revision)
}

func (m *Member) record(r meta.Registration) meta.Live {
	return meta.Live{FolderID: m.Broker.FolderID, Stopping: m.Stopping(), Full: m.Full(), Level: meta.SupportedLevel, Registration: r}
}

// AnnounceStop tells the cluster to move this broker's duties elsewhere.
func (m *Member) AnnounceStop(ctx context.Context) error {
	m.mu.Lock()
	m.stopping = true
	m.mu.Unlock()
	return m.publish(ctx)
}

// Leave ends the registration. Call it once Run has returned.
func (m *Member) Leave(ctx context.Context) error {
	if !m.Connected(time.Now()) {
		return nil // the lease has run out, or will have before etcd answers
	}
	return m.Client.Revoke(ctx, m.Registration())
}

// Stopping reports whether AnnounceStop was called.
func (m *Member) Stopping() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.stopping
}

// Registration returns the newest registration, 0 before the first.
func (m *Member) Registration() meta.Registration {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.current
}

// Owns reports whether this process made the registration.
func (m *Member) Owns(r meta.Registration) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.held[r]
}

// ActiveRegistration returns the registration if it is known to be running, else 0.
func (m *Member) ActiveRegistration(now time.Time) meta.Registration {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if now.Sub(m.renewedAt) >= m.TTL {
		return 0
	}
	return m.current
}

// Connected reports whether the lease is known to be running.
func (m *Member) Connected(now time.Time) bool { return m.ActiveRegistration(now) != 0 }

// CheckConnected returns a MetadataUnavailable error unless the broker's lease is known to be running.
func (m *Member) CheckConnected() error {
	if err := m.Client.Outdated(); err != nil {
		return err
	}
	if !m.Connected(time.Now()) {
		return apierr.New(apierr.MetadataUnavailable, "broker %d has lost touch with etcd", m.ID)
	}
	return nil
}
