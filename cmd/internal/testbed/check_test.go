package testbed

import (
	"net"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/internal/testhost"
	"github.com/millrace-mq/millrace/openapi"
)

// loadWith returns a stopped Load with one partition and one record per request.
// Each argument lists the offsets that were acknowledged to one producer.
func loadWith(offsets ...[]int64) *Load {
	l := &Load{opts: LoadOptions{Topic: openapi.Topic{Partitions: 1}, RecordsPerRequest: 1}}
	for _, given := range offsets {
		var acks []ackedRequest
		for _, offset := range given {
			acks = append(acks, ackedRequest{firstOffset: offset})
		}
		l.acks = append(l.acks, acks)
	}
	return l
}

func TestLedgerRefusesImpossibleAcknowledgements(t *testing.T) {
	for name, load := range map[string]*Load{
		"an offset given twice": loadWith([]int64{0}, []int64{0}),
		"a record stored twice": loadWith([]int64{0, 2}),
		"requests out of order": loadWith([]int64{1, 0}),
	} {
		if _, err := load.ExpectedRecords(); err == nil {
			t.Errorf("%s went unnoticed", name)
		}
	}
}

func TestLedgerFindsEachWayThatALogCanDiffer(t *testing.T) {
	ledger, err := loadWith([]int64{1}, []int64{0}).ExpectedRecords()
	if err != nil {
		t.Fatal(err)
	}
	first, second := appendUniqueValue(nil, 1, 0, 0), appendUniqueValue(nil, 0, 0, 0)
	for want, log := range map[string][][]byte{
		"":                     {first, second},
		"are missing":          {first},
		"was acknowledged for": {second, first},
		"past all":             {first, second, second},
	} {
		err := ledger.compareWithRead(func(_ int, visit func(int64, []byte) error) error {
			for offset, value := range log {
				if err := visit(int64(offset), value); err != nil {
					return err
				}
			}
			return nil
		})
		if (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("log %s: got %v, want %q", log, err, want)
		}
	}
}

func TestServersCanListenOnAReservedPortInTurn(t *testing.T) {
	addr, hold, err := testhost.ReservePort()
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		if err := listener.Close(); err != nil {
			t.Fatal(err)
		}
	}
	if err := hold.Close(); err != nil {
		t.Fatal(err)
	}
}
