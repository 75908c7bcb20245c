// Package timing measures requests by route and status, without allocating.
package timing

import (
	"cmp"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// other labels the requests that reach no route, whose methods and paths are
// the client's to choose.
const other = "other"

// Timer is the prometheus.Collector of the requests that it has served.
type Timer struct {
	*prometheus.HistogramVec

	mu     sync.RWMutex
	series map[labels]prometheus.Observer
}

type labels struct {
	method, route string
	status        int
}

// New returns a Timer that has seen no request.
func New() *Timer {
	return &Timer{series: map[labels]prometheus.Observer{}, HistogramVec: prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "millrace_http_request_duration_seconds", Help: "Time from a client's request to the end of its reply, waiting and streaming included.",
		Buckets: []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60},
	}, []string{"method", "route", "code"})}
}

// writer notes a reply's labels. It leaves all else to http.ResponseController.
type writer struct {
	http.ResponseWriter
	labels
}

var writers = sync.Pool{New: func() any { return new(writer) }}

func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *writer) WriteHeader(status int) {
	w.status = cmp.Or(w.status, status)
	w.ResponseWriter.WriteHeader(status)
}

// Around measures the requests that next serves, aborted ones too.
func (t *Timer) Around(next http.Handler) http.Handler {
	return http.HandlerFunc(func(plain http.ResponseWriter, r *http.Request) {
		w, start := writers.Get().(*writer), time.Now()
		w.ResponseWriter, w.labels = plain, labels{method: other, route: other}
		defer func() {
			w.status = cmp.Or(w.status, http.StatusOK)
			t.observer(w.labels).Observe(time.Since(start).Seconds())
			w.ResponseWriter = nil
			writers.Put(w)
		}()
		next.ServeHTTP(w, r)
	})
}

// Routed labels a request with the pattern that the router has matched, if any.
func Routed(w http.ResponseWriter, r *http.Request) {
	if timed, ok := w.(*writer); ok && r.Pattern != "" {
		timed.method, timed.route = r.Method, r.Pattern
	}
}

func (t *Timer) observer(l labels) prometheus.Observer {
	t.mu.RLock()
	o := t.series[l]
	t.mu.RUnlock()
	if o == nil {
		o = t.WithLabelValues(l.method, l.route, strconv.Itoa(l.status))
		t.mu.Lock()
		t.series[l] = o
		t.mu.Unlock()
	}
	return o
}
