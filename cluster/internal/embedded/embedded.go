// Package embedded runs a one-member etcd inside the process, reachable over a
// private Unix socket. It has no peer listener and no gateway.
package embedded

import (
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
	etcd      *embed.Etcd
	link      string
	endpoints []string
	mute      func()

	closing sync.RWMutex          // shared by calls on kv
	kv      etcdserverpb.KVServer // nil once closed
}

// Start runs etcd on the files in dir and returns once it serves. A non-empty
// listen is a loopback URL to open beside the socket.
func Start(ctx context.Context, dir, listen string, logger *slog.Logger) (*Server, error) {
	urls, err := loopbackURLs(listen)
	if err != nil {
		return nil, err
	}
	s := &Server{link: filepath.Join(dir, "socket")}
	socket, err := s.makeSocketDir()
	if err != nil {
		return nil, fmt.Errorf("embedded etcd: %w", err)
	}
	var zapLogger *zap.Logger
	zapLogger, s.mute = bridgeLogs(logger)
	s.etcd, err = embed.StartEtcd(config(dir, append(urls, socket), zapLogger))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("embedded etcd: %w", err), s.removeSocketDir())
	}
	s.kv = v3rpc.NewQuotaKVServer(s.etcd.Server)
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

// Endpoints returns where clients reach the server: the loopback URL if one
// was asked for, else the socket.
func (s *Server) Endpoints() []string { return s.endpoints }

// Close stops the server.
func (s *Server) Close() error {
	s.closing.Lock()
	s.kv = nil
	s.closing.Unlock()
	s.mute() // etcd logs the closing of its own listeners as errors
	s.etcd.Close()
	return s.removeSocketDir()
}

func config(dir string, urls []url.URL, logger *zap.Logger) *embed.Config {
	c := embed.NewConfig()
	c.Name = "millrace"
	c.Dir = dir
	c.InitialCluster = c.InitialClusterFromName(c.Name)
	c.ListenPeerUrls = nil
	c.ListenClientUrls, c.AdvertiseClientUrls = urls, urls
	c.EnableGRPCGateway = false
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)
	// A lone member has nobody to wait for before it elects itself.
	c.TickMs, c.ElectionMs = 10, 100
	// etcd keeps all history by default, and stops taking writes at 2 GiB.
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

// makeSocketDir puts the socket in the temporary folder, since socket paths
// are limited to about 100 bytes and data paths are not. A link in the data
// folder lets the next start clear up after a crash.
func (s *Server) makeSocketDir() (url.URL, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(s.link), 0o700), s.removeSocketDir()); err != nil {
		return url.URL{}, err
	}
	dir, err := os.MkdirTemp("", "millrace-")
	if err != nil {
		return url.URL{}, err
	}
	return url.URL{Scheme: "unix", Path: filepath.Join(dir, socketName)}, os.Symlink(dir, s.link)
}

func (s *Server) removeSocketDir() error {
	if dir, err := os.Readlink(s.link); err == nil {
		// Either may be gone already, or belong to another machine.
		_ = os.Remove(filepath.Join(dir, socketName))
		_ = os.Remove(dir)
	}
	return os.RemoveAll(s.link)
}
