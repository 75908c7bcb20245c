package queue

import (
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
)

var (
	testCodec   = newReceiptCodec("4055bf51da30e733")
	testReceipt = scheduler.Receipt{ID: scheduler.ID{Partition: 1}, Lease: 1 << 32}
)

// storedReceipt is testReceipt in format version 1. Workers hold receipts across an upgrade, so it must always parse.
const storedReceipt = "AQAAAAEAAAAAAAAAAAAAAAEAAAAAnDMXancW"

func TestAReceiptParsesOnlyInItsOwnQueue(t *testing.T) {
	if got, ok := testCodec.parse(storedReceipt); !ok || got != testReceipt {
		t.Errorf("got %+v, %t; want %+v", got, ok, testReceipt)
	}
	if got, ok := newReceiptCodec("4055bf51da30e734").parse(storedReceipt); !ok || got != foreignReceipt {
		t.Errorf("another queue reads it as %+v, %t", got, ok)
	}
}

func TestEveryChangeOfOneCharacterMakesAReceiptStale(t *testing.T) {
	for i := range storedReceipt {
		for _, c := range "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_" {
			altered := storedReceipt[:i] + string(c) + storedReceipt[i+1:]
			if got, ok := testCodec.parse(altered); altered != storedReceipt && (!ok || got != foreignReceipt) {
				t.Fatalf("%s parses as %+v, %t", altered, got, ok)
			}
		}
	}
}

// FuzzReceipt checks that the only text that parses as a lease is the text that the codec writes for it.
func FuzzReceipt(f *testing.F) {
	for _, seed := range []string{storedReceipt, "", storedReceipt[:35] + "\n", storedReceipt + "=", strings.Repeat("_", 36), strings.Repeat("é", 18)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		receipt, ok := testCodec.parse(text)
		if receipt != foreignReceipt && (!ok || string(testCodec.append(nil, receipt)) != text) {
			t.Fatalf("%q parses as %+v, %t", text, receipt, ok)
		}
	})
}
