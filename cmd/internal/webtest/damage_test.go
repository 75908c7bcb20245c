package webtest

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/millrace-mq/millrace/openapi"
)

func TestBrowsingGetsPastDamage(t *testing.T) {
	s := newOpenSite(t)
	s.createTopic("orders", 1, 1)
	for n := range 9 {
		s.produce("orders", openapi.NewRecord{Value: []byte(valueOf(n))})
	}
	broker := s.Broker(1)
	must(t, broker.Stop(t.Context()))
	path := filepath.Join(broker.DataDir, "orders-0", "00000000000000000000.log")
	segment, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, bytes.Replace(segment, []byte(valueOf(4)), []byte(valueOf(5)), 1), 0o600))
	must(t, broker.Start())
	must(t, broker.AwaitReady(t.Context(), false))

	p := s.visit("")
	p.expect("status of 500")
	intact := slices.Delete(values(0, 1, 9), 4, 5)
	p.open("topics/orders?from=oldest")
	p.lists(intact...)
	p.sees("damaged")
	p.click("Newest")
	slices.Reverse(intact)
	p.lists(intact...)
	p.sees("damaged")
}
