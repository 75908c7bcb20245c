package timetext

import (
	"testing"
	"time"
)

func TestMillisAcceptsEveryDocumentedForm(t *testing.T) {
	const noon = 1798200000000
	for text, want := range map[string]int64{
		"1798200000000":                    noon,
		"0":                                0,
		"-1000":                            -1000,
		"2026-12-25T12:00:00Z":             noon,
		"2026-12-25t12:00:00z":             noon,
		"2026-12-25 12:00:00Z":             noon,
		"2026-12-25T12:00:00.123456789Z":   noon + 123,
		"2026-12-25T17:30:00+05:30":        noon,
		"2026-12-25T17:30:00+0530":         noon,
		"2026-12-25T17:30:00 05:30":        noon,
		"2026-12-25T04:00:00.000000-08:00": noon,
	} {
		data := []byte(text)
		if got, err := ParseEpochMillis(data); err != nil || got != want {
			t.Errorf("%s: got %d and %v", text, got, err)
		}
		if allocs := testing.AllocsPerRun(10, func() { _, _ = ParseEpochMillis(data) }); allocs > 0 {
			t.Errorf("%s: %v allocations", text, allocs)
		}
	}
}

func TestMillisRejectsAmbiguousTimes(t *testing.T) {
	for _, text := range []string{
		"", "now", "1798200000.5", "1.7e12", "1798200000000000", "2026-12-25", "2026-12-25T12:00:00",
		"2026-12-25T12:00:00.000", "2026-12-25T12:00:00+05", "2026-13-25T12:00:00Z", "12/25/2026 12:00:00Z",
	} {
		if got, err := ParseEpochMillis([]byte(text)); err == nil {
			t.Errorf("%q gave %d", text, got)
		}
	}
}

func TestDurationNeedsAUnit(t *testing.T) {
	for text, ok := range map[string]bool{"500ms": true, "0s": true, "1h30m": true, "0": false, "30": false, "7d": false, "-1s": false, "": false} {
		if _, err := ParseDuration(text); (err == nil) != ok {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func FuzzMillisAgreesWithPackageTime(f *testing.F) {
	f.Add("2026-12-25T17:30:00.25+05:30")
	f.Add("1798200000000")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := ParseEpochMillis([]byte(text))
		want, parseErr := time.Parse(time.RFC3339Nano, text)
		if parseErr != nil {
			return
		}
		canonical := want.Format(time.RFC3339Nano) == text && want.Year() > 0 && want.Year() < 9999
		if _, utcOffset := want.Zone(); err == nil && got != want.UnixMilli() || err != nil && canonical && max(utcOffset, -utcOffset) < 24*3600 {
			t.Fatalf("got %d and %v, want %d", got, err, want.UnixMilli())
		}
	})
}
