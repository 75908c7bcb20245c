package ingest

import (
	"fmt"
	"strings"
	"testing"
)

const bodyRecords = 1000

type workload struct {
	partitions int
	decode     decoder
	body       []byte
}

func workloads() map[string]workload {
	const value = `{"id":1%06[1]d,"path":"/products/%06[1]d","status":200,"ms":12.5,"agent":"xxxxxxxxxxxxxxxxxxxxxxx"}`
	const record = `{"key":"user-%05[1]d","value":` + value + `}`
	const sourcedRecord = `{"key":"user-%05[1]d","value":` + value + `,"source":"enrich.8f3a5c7b01c798e1.0.0","sequence":1%06[1]d}`
	const fullRecord = `{"key": "user\/%05[1]d", "timestamp": "2026-12-25T17:30:00+05:30", "partition": 3, "headers": {"trace": "ab12"}, "value": [ ` + value + `]}`
	body := func(opening, format, separator, closing string) []byte {
		parts := make([]string, bodyRecords)
		for i := range parts {
			parts[i] = fmt.Sprintf(format, i)
		}
		return []byte(opening + strings.Join(parts, separator) + closing)
	}
	return map[string]workload{
		"envelope":     {1, envelope, body(`{"records":[`, record, ",", "]}")},
		"keyed":        {12, envelope, body(`{"records":[`, record, ",", "]}")},
		"keyed-1000":   {1000, envelope, body(`{"records":[`, record, ",", "]}")},
		"sourced":      {12, envelope, body(`{"records":[`, sourcedRecord, ",", "]}")},
		"every-field":  {12, recordLines, body("", fullRecord, "\n", "")},
		"values":       {1, jsonValues(ValueOptions{}), body("", value, "\n", "")},
		"values-keyed": {12, jsonValues(ValueOptions{KeyField: "path", TimestampField: "id", Split: true}), body("[", value, ",", "]")},
		"lines":        {1, textLines(ValueOptions{}), body("", value, "\n", "")},
	}
}

func (w workload) run(t testing.TB) {
	target := largeLimits
	target.Partitions = w.partitions
	r := New(target)
	defer r.Free()
	if err := w.decode(r, w.body); err != nil || len(r.RecordPartitions()) != bodyRecords {
		t.Fatalf("%d records and %v", len(r.RecordPartitions()), err)
	}
	for _, s := range r.Batches() {
		s.Finish("")
	}
}

func TestDecodingAllocatesNothingPerRecord(t *testing.T) {
	for name, w := range workloads() {
		if w.partitions > bodyRecords/20 {
			continue // Each partition takes buffers from a pool, which would count as a cost per record.
		}
		// The limit is not zero, because a sync.Pool may discard items, and does so under the
		// race detector.
		if allocs := testing.AllocsPerRun(10, func() { w.run(t) }); allocs > bodyRecords/4 {
			t.Errorf("%s: %v allocations for %d records", name, allocs, bodyRecords)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	for name, w := range workloads() {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(w.body)))
			for b.Loop() {
				w.run(b)
			}
			b.ReportMetric(float64(b.N*bodyRecords)/b.Elapsed().Seconds(), "records/s")
		})
	}
}
