package timing

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func newTimedRequest() func() {
	handler := New().Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		SetRouteLabels(w, r)
		w.WriteHeader(http.StatusOK)
	}))
	w, r := httptest.NewRecorder(), &http.Request{Method: http.MethodPost, Pattern: "/v1/topics/{topic}/records"}
	return func() { handler.ServeHTTP(w, r) }
}

func TestTimingAllocatesNothing(t *testing.T) {
	if n := testing.AllocsPerRun(1000, newTimedRequest()); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkTiming(b *testing.B) {
	for serve := newTimedRequest(); b.Loop(); {
		serve()
	}
}
