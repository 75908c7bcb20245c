// Package timing records the duration of HTTP requests in a Prometheus histogram, by method,
// route and status. It does not allocate for each request.
package timing

import (
	"cmp"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// unroutedLabel is the method and route label of a request that matches no route. The real
// method and path are not used, because a client could then create any number of series.
const unroutedLabel = "other"

// Timer measures request durations. It is a prometheus.Collector.
type Timer struct {
	*prometheus.HistogramVec

	mu     sync.RWMutex
	series map[requestLabels]prometheus.Observer
}

type requestLabels struct {
	method, route string
	status        int
}

// New returns a Timer with an empty histogram.
func New() *Timer {
	return &Timer{series: map[requestLabels]prometheus.Observer{}, HistogramVec: prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "millrace_http_request_duration_seconds", Help: "Time from a client's request to the end of its reply, waiting and streaming included.",
		Buckets: []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60},
	}, []string{"method", "route", "code"})}
}

// labelRecorder wraps a ResponseWriter to record the request's labels. Flushing and deadlines
// reach the wrapped writer through Unwrap and http.ResponseController.
type labelRecorder struct {
	http.ResponseWriter
	requestLabels
}

var recorders = sync.Pool{New: func() any { return new(labelRecorder) }}

func (w *labelRecorder) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *labelRecorder) WriteHeader(status int) {
	w.status = cmp.Or(w.status, status)
	w.ResponseWriter.WriteHeader(status)
}

// Middleware returns a handler that calls next and records how long it took, even if next panics.
func (t *Timer) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(plain http.ResponseWriter, r *http.Request) {
		w, start := recorders.Get().(*labelRecorder), time.Now()
		w.ResponseWriter, w.requestLabels = plain, requestLabels{method: unroutedLabel, route: unroutedLabel}
		defer func() {
			w.status = cmp.Or(w.status, http.StatusOK)
			t.histogramFor(w.requestLabels).Observe(time.Since(start).Seconds())
			w.ResponseWriter = nil
			recorders.Put(w)
		}()
		next.ServeHTTP(w, r)
	})
}

// SetRouteLabels labels a request with its method and the route pattern that matched it. It does
// nothing if no route matched.
func SetRouteLabels(w http.ResponseWriter, r *http.Request) {
	if timed, ok := w.(*labelRecorder); ok && r.Pattern != "" {
		timed.method, timed.route = r.Method, r.Pattern
	}
}

func (t *Timer) histogramFor(l requestLabels) prometheus.Observer {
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
