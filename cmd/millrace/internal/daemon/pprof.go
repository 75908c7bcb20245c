package daemon

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"net/url"
)

// StartPprofServer serves Go's profiles under /debug/pprof/ until stop is called, and
// returns the address that it is bound to. The profiles are served
// without authentication, so address must be on loopback.
// /debug/pprof/cmdline is not served, because the command line may hold secrets.
func StartPprofServer(address string, logger *slog.Logger) (bound string, stop func(), err error) {
	addr, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return "", nil, fmt.Errorf("--pprof takes HOST:PORT: %w", err)
	}
	if !addr.IP.IsLoopback() {
		return "", nil, fmt.Errorf("--pprof %s is beyond loopback; give an address such as 127.0.0.1:6060", address)
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return "", nil, fmt.Errorf("--pprof: %w", err)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /debug/pprof/", pprof.Index)
	routes.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	routes.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	server := &http.Server{Handler: requireIPOrLocalhostInHostHeader(routes), ReadHeaderTimeout: readHeaderTimeout, IdleTimeout: idleTimeout}
	go func() { _ = server.Serve(listener) }() // a profiler failure must not stop the broker
	logger.Info("profiling", "pprof", "http://"+listener.Addr().String()+"/debug/pprof/")
	return listener.Addr().String(), func() { _ = server.Close() }, nil
}

// requireIPOrLocalhostInHostHeader rejects requests whose Host header is neither localhost nor
// an IP address. This blocks DNS rebinding, in which a web page points its own
// domain name at loopback.
func requireIPOrLocalhostInHostHeader(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host := (&url.URL{Host: r.Host}).Hostname(); host != "localhost" && net.ParseIP(host) == nil {
			http.Error(w, "the host must be localhost or an IP address", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
