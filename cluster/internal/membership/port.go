package membership

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"golang.org/x/net/netutil"
)

// These are the paths on the cluster port. All others belong to etcd's protocol between members.
const (
	reportPath = "/millrace/v1/members"
	tunnelPath = "/millrace/v1/etcd"
)

const (
	// handshakeTimeout limits the TLS handshake, and the wait for each request's header.
	handshakeTimeout = 5 * time.Second
	// writeTimeout limits each write. etcd's streams rely on it to get rid of a dead connection.
	writeTimeout = 5 * time.Second
	// maxConnections limits the open connections, so that strangers cannot use up the broker's files.
	maxConnections = 1024
)

// port is the HTTP server on the cluster port.
type port struct {
	listener net.Listener
	server   *http.Server
	serving  sync.WaitGroup
}

// listen binds the cluster port, and returns the address at which other brokers reach it.
func listen(c Config, lastAddress string) (_ *port, address string, err error) {
	host, number, err := net.SplitHostPort(c.Listen)
	if err != nil {
		return nil, "", err
	}
	var listener net.Listener
	if _, last, err := net.SplitHostPort(lastAddress); number == "0" && err == nil {
		listener, _ = net.Listen("tcp", net.JoinHostPort(host, last)) // Any other port will do if this one is taken.
	}
	if listener == nil {
		if listener, err = net.Listen("tcp", c.Listen); err != nil {
			return nil, "", err
		}
	}
	bound := listener.Addr().(*net.TCPAddr)
	if advertised, err := url.Parse(c.Advertise); err == nil && bound.IP.IsUnspecified() {
		host = advertised.Hostname()
	}
	return &port{listener: listener}, net.JoinHostPort(host, strconv.Itoa(bound.Port)), nil
}

func (p *port) serve(config *tls.Config, handler http.Handler) {
	// Failed handshakes are not logged, because anyone can cause them. The other side reports them.
	p.server = &http.Server{Handler: handler, ReadHeaderTimeout: handshakeTimeout, IdleTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	listener := tls.NewListener(writeTimeoutListener{netutil.LimitListener(p.listener, maxConnections)}, config)
	p.serving.Go(func() { _ = p.server.Serve(listener) }) // Serve returns when close stops it.
}

func (p *port) close() error {
	if p.server == nil {
		return p.listener.Close()
	}
	defer p.serving.Wait()
	if err := p.server.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

func (n *Node) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+reportPath, func(w http.ResponseWriter, r *http.Request) {
		asker, _ := strconv.ParseUint(r.FormValue("member"), 10, 64) // No member has the id 0.
		writeJSON(w, n.ownReport(r.Context(), asker))
	})
	mux.HandleFunc("GET "+tunnelPath, n.serveTunnel)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if member := n.member.Load(); member != nil && !member.Stopped() {
			member.PeerHandler().ServeHTTP(w, r)
		} else {
			http.Error(w, "this broker runs no etcd member", http.StatusServiceUnavailable)
		}
	})
	return mux
}

type writeTimeoutListener struct{ net.Listener }

func (l writeTimeoutListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return writeTimeoutConn{conn}, err
}

type writeTimeoutConn struct{ net.Conn }

func (c writeTimeoutConn) Write(data []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}
