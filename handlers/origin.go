package handlers

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/go-chi/cors"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// preflightMaxAgeSeconds is how long a browser may cache the answer to a CORS preflight
// request.
const preflightMaxAgeSeconds = 600

// checkHostAndOrigin refuses requests with an unexpected Host header, and requests from web pages
// whose origin is not allowed. This stops a web page from using a broker through its visitor's
// browser.
func (s *Server) checkHostAndOrigin(next http.Handler) http.Handler {
	var crossOrigin http.CrossOriginProtection
	checked := s.toHTTPHandler(func(w http.ResponseWriter, r *http.Request) error {
		if s.config.CheckHost && !s.allowsHost(r.Host) {
			return apierr.New(apierr.Forbidden,
				"this broker does not answer to the host %.100q; use localhost or an IP address, or, if that is "+
					"the name of the broker or of a proxy in front of it, add the name to the broker's --allow-host", r.Host)
		}
		origin := r.Header.Get("Origin")
		if crossOrigin.Check(asPostIfOriginSet(r, origin)) != nil && !s.allowsOrigin(r, origin) {
			return apierr.New(apierr.Forbidden,
				"pages from the origin %.100q may not use this broker; start it with --cors-origin to allow that, "+
					"or, if that is the address of a proxy in front of it, make the proxy pass the Host header on unchanged", origin)
		}
		next.ServeHTTP(w, r)
		return nil
	})
	if len(s.config.CORSOrigins) == 0 {
		return checked
	}
	return cors.Handler(cors.Options{
		AllowOriginFunc: s.allowsOrigin,
		AllowedMethods:  methods,
		AllowedHeaders:  []string{"*"},
		ExposedHeaders:  []string{"Retry-After", "ETag"},
		MaxAge:          preflightMaxAgeSeconds,
	})(checked)
}

// asPostIfOriginSet returns the request as a POST if it has an Origin header, because
// http.CrossOriginProtection lets every GET pass. Reads by a script have that header and are
// therefore checked. Following a link sends no Origin, and stays allowed.
func asPostIfOriginSet(r *http.Request, origin string) *http.Request {
	if origin == "" {
		return r
	}
	return &http.Request{Method: http.MethodPost, URL: r.URL, Host: r.Host, Header: r.Header}
}

func (s *Server) allowsOrigin(_ *http.Request, origin string) bool {
	return slices.ContainsFunc(s.config.CORSOrigins, func(allowed string) bool {
		return allowed == "*" || strings.EqualFold(strings.TrimSuffix(allowed, "/"), origin)
	})
}

func (s *Server) allowsHost(hostPort string) bool {
	host := hostName(hostPort)
	if host == "" || strings.EqualFold(host, "localhost") {
		return true
	}
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	return slices.ContainsFunc(s.config.AllowHosts, func(allowed string) bool { return strings.EqualFold(hostName(allowed), host) })
}

func hostName(hostPort string) string {
	return strings.TrimSuffix((&url.URL{Host: hostPort}).Hostname(), ".")
}
