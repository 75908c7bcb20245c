package peer

import (
	"context"
	"net/http"
	"strconv"

	"github.com/millrace-mq/millrace/cluster/internal/traffic"
)

const callTraffic = "traffic"

// WithTraffic adds the call for a broker's traffic to the handler of its other calls.
func WithTraffic(others http.Handler, id int, secret string, meter *traffic.Meter) http.Handler {
	reports := &handler{id: strconv.Itoa(id), secret: secret, calls: map[string]http.HandlerFunc{
		callTraffic: serve(func(_ context.Context, q traffic.Query, _ *Buffer) (*traffic.Report, error) {
			return meter.Report(q), nil
		}),
	}}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == pathPrefix+callTraffic {
			reports.ServeHTTP(w, r)
		} else {
			others.ServeHTTP(w, r)
		}
	})
}

// Traffic returns what the broker's own clients have sent and received.
func (r Remote) Traffic(ctx context.Context, q traffic.Query) (traffic.Report, error) {
	report, _, err := call[traffic.Report](ctx, r, callTraffic, q, nil)
	return report, err
}
