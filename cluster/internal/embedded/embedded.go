// Package embedded runs a one-member etcd inside the process. Clients reach it over a private
// Unix socket. It does not listen for etcd peers, and has no HTTP gateway.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.uber.org/zap"
)

const socketName = "etcd.sock"

// Server is a running etcd.
type Server struct {
	etcd *embed.Etcd
	// socketLink is the path of a symbolic link to the temporary folder that holds the socket.
	socketLink string
	endpoints  []string
	muteLogs   func()
	upkeep     *upkeep

	// kvMu is held for reading during each call on kv, so that Close waits for those calls.
	kvMu sync.RWMutex
	// kv is etcd's own handler for transactions, which InterceptTransactions calls. It is nil after Close.
	kv etcdserverpb.KVServer
}

// Start runs etcd on the files in dir, and returns once it is ready for clients. If listen is not
// empty, etcd also listens on that URL, which must be a loopback address. If quotaBytes is 0,
// the quota is DefaultQuotaBytes.
func Start(ctx context.Context, dir, listen string, quotaBytes int64, logger *slog.Logger) (*Server, error) {
	urls, err := loopbackURLs(listen)
	if err != nil {
		return nil, err
	}
	s := &Server{socketLink: filepath.Join(dir, "socket")}
	socket, err := s.makeSocketDir()
	if err != nil {
		return nil, fmt.Errorf("embedded etcd: %w", err)
	}
	var zapLogger *zap.Logger
	zapLogger, s.muteLogs = newEtcdLogger(logger)
	config := newEtcdConfig(dir, append(urls, socket), zapLogger)
	config.QuotaBackendBytes = cmp.Or(quotaBytes, DefaultQuotaBytes)
	s.etcd, err = embed.StartEtcd(config)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("embedded etcd: %w", err), s.removeSocketDir())
	}
	s.kv, s.upkeep = v3rpc.NewQuotaKVServer(s.etcd.Server), startUpkeep(s.etcd.Server, nil, logger)
	s.endpoints = []string{socket.String()}
	for _, listener := range s.etcd.Clients {
		if addr, ok := listener.Addr().(*net.TCPAddr); ok {
			s.endpoints = []string{"http://" + addr.String()}
		}
	}
	select {
	case <-s.etcd.Server.ReadyNotify():
		return s, nil
	case err = <-s.etcd.Err():
	case <-ctx.Done():
		err = ctx.Err()
	}
	return nil, errors.Join(fmt.Errorf("embedded etcd: %w", err), s.Close())
}

// Endpoints returns the address for clients. That is the loopback URL if Start was given one, and
// otherwise the socket.
func (s *Server) Endpoints() []string { return s.endpoints }

// Close stops the server.
func (s *Server) Close() error {
	s.kvMu.Lock()
	s.kv = nil
	s.kvMu.Unlock()
	// etcd would log the closing of its own listeners as errors.
	s.muteLogs()
	s.etcd.Close()
	return s.removeSocketDir()
}

func newEtcdConfig(dir string, urls []url.URL, logger *zap.Logger) *embed.Config {
	c := embed.NewConfig()
	c.Name = "millrace"
	c.Dir = dir
	c.InitialCluster = c.InitialClusterFromName(c.Name)
	c.ListenPeerUrls = nil
	c.ListenClientUrls, c.AdvertiseClientUrls = urls, urls
	c.EnableGRPCGateway = false
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)
	// The only member has no other to wait for, so short timeouts just speed up its start.
	c.TickMs, c.ElectionMs = 10, 100
	// By default etcd keeps all history, and would stop taking writes once that reached 2 GiB.
	c.AutoCompactionMode, c.AutoCompactionRetention = embed.CompactorModePeriodic, "1m"
	return c
}

func loopbackURLs(listen string) ([]url.URL, error) {
	if listen == "" {
		return nil, nil
	}
	u, err := url.Parse(listen)
	if err != nil || u.Scheme != "http" || u.Port() == "" ||
		(u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback()) {
		return nil, fmt.Errorf("the embedded etcd has no authentication, so it listens only on a loopback URL such as http://127.0.0.1:2379, not %q", listen)
	}
	return []url.URL{*u}, nil
}

// makeSocketDir creates a private folder for the socket, and returns the socket's URL. The folder
// is under the system's temporary folder, because a socket's path is limited to about 100 bytes
// and the data folder's path may be longer. A link to it in the data folder lets the next start
// remove it after a crash.
func (s *Server) makeSocketDir() (url.URL, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(s.socketLink), 0o700), s.removeSocketDir()); err != nil {
		return url.URL{}, err
	}
	dir, err := os.MkdirTemp("", "millrace-")
	if err != nil {
		return url.URL{}, err
	}
	return url.URL{Scheme: "unix", Path: filepath.Join(dir, socketName)}, os.Symlink(dir, s.socketLink)
}

func (s *Server) removeSocketDir() error {
	if dir, err := os.Readlink(s.socketLink); err == nil {
		// Errors are ignored. The socket may be gone already, or the data folder may have been
		// copied from another machine.
		_ = os.Remove(filepath.Join(dir, socketName))
		_ = os.Remove(dir)
	}
	return os.RemoveAll(s.socketLink)
}
