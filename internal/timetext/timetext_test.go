package timetext

import (
	"math/big"
	"strings"
	"testing"
	"time"
)

const noon = 1798200000000

var timeParsers = map[string]func([]byte) (int64, error){"ParseTime": ParseTime, "ParseTimestamp": ParseTimestamp, "ParseEventTime": ParseEventTime}

func TestEveryParserAcceptsTheDocumentedDates(t *testing.T) {
	for text, want := range map[string]int64{
		"1798200000000":                    noon,
		"0":                                0,
		"-1000":                            -1000,
		"999999999":                        999999999,
		"10000000000":                      10000000000,
		"253402300799999":                  maxMillis,
		"1970-01-21T19:30:00Z":             noon / 1000,
		"2026-12-25T12:00:00Z":             noon,
		"2026-12-25t12:00:00z":             noon,
		"2026-12-25 12:00:00Z":             noon,
		"2026-12-25T12:00Z":                noon,
		"2026-12-25T12:00:00.123456789Z":   noon + 123,
		"2026-12-25 12:00:00,123Z":         noon + 123,
		"2026-12-25T17:30:00+05:30":        noon,
		"2026-12-25T17:30:00+0530":         noon,
		"2026-12-25T17:30:00 05:30":        noon,
		"2026-12-25T04:00:00.000000-08:00": noon,
		"2026-12-25 13:00:00+01":           noon,
		"2026-12-25 13:00:00 +0100":        noon,
		"2026-12-25 13:00:00.5 +0100 CET":  noon + 500,
		"2026-12-25 12:00:00 UTC":          noon,
		"25/Dec/2026:12:00:00 +0000":       noon,
		"25/Dec/2026:13:00:00  0100":       noon,
		"25/Dec/2026:04:00:00 -0800":       noon,
		"Fri, 25 Dec 2026 12:00:00 GMT":    noon,
		"Fri, 25 Dec 2026 13:00:00 +0100":  noon,
	} {
		for name, parse := range timeParsers {
			data := []byte(text)
			if got, err := parse(data); err != nil || got != want {
				t.Errorf("%s of %s: got %d and %v", name, text, got, err)
			}
			if allocs := testing.AllocsPerRun(10, func() { _, _ = parse(data) }); allocs > 0 {
				t.Errorf("%s of %s: %v allocations", name, text, allocs)
			}
		}
	}
}

func TestEveryParserRejectsAmbiguousTimes(t *testing.T) {
	for want, texts := range map[string][]string{
		"has no time zone": {"2026-12-25", "2026-12-25 12:00", "2026-12-25T12:00:00", "2026-12-25 12:00:00,000", "25/Dec/2026:12:00:00"},
		"must be": {
			"", "now", "-", "1e", "1e400", "0x10", "9223372036854775808", "-1798200000000000", "2026-13-25T12:00:00Z", "12/25/2026 12:00:00Z",
			"2026-12-25 12:00:00 CST", "2026-12-25 12:00:00 ", "2026-12-25 02:00:00 PM", "2026-12-25T12:00:00+24", "2026-12-25T12:00:00+1",
		},
	} {
		for _, text := range texts {
			for name, parse := range timeParsers {
				if got, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("%s of %q gave %d and %v", name, text, got, err)
				}
			}
		}
	}
}

func TestANumberInAnotherUnit(t *testing.T) {
	for _, c := range []struct {
		text, unit string
		ms         int64
	}{
		{"1000000000", "seconds", 1e12},
		{"9999999999", "seconds", 9999999999000},
		{"1798200000.123", "seconds", noon + 123},
		{"1798200000.999999", "seconds", noon + 999},
		{"1.7982000005E9", "seconds", noon + 500},
		{"1798200000123456", "microseconds", noon + 123},
		{"1798200000123456789", "nanoseconds", noon + 123},
		{"1.7982e+18", "nanoseconds", noon},
	} {
		if got, err := ParseEventTime([]byte(c.text)); err != nil || got != c.ms {
			t.Errorf("ParseEventTime of %s: got %d and %v", c.text, got, err)
		}
		want := "looks like epoch " + c.unit + "; give epoch milliseconds, which is " + FormatTime(time.UnixMilli(c.ms))
		if _, err := ParseTime([]byte(c.text)); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("ParseTime of %s: %v", c.text, err)
		}
		if got, err := ParseTimestamp([]byte(c.text)); err == nil && got != c.ms/1000 {
			t.Errorf("ParseTimestamp of %s: got %d", c.text, got)
		}
	}
}

func TestDurationNeedsAUnit(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"500ms": 500 * time.Millisecond, "0s": 0, "1h30m": 90 * time.Minute, "0d": 0, "7d": 7 * day, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour, "106751d": 106751 * day,
	} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("%q: got %v and %v", text, got, err)
		}
	}
	for _, text := range []string{"", "0", "30", "-1s", "d", "-1d", "1d0", "1d2", "1d1d", "1h1d", "1d+1h", "7days", "106752d", "106751d24h"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}

func FuzzTimesAgreeWithPackageTime(f *testing.F) {
	f.Add("2026-12-25T17:30:00.25+05:30")
	f.Add("25/Dec/2026:10:00:00 -0800")
	f.Add("Fri, 25 Dec 2026 13:00:00 +0100")
	f.Add("2026-12-25 11:00:00+01")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := ParseTime([]byte(text))
		if again, formatErr := ParseTime([]byte(FormatTime(time.UnixMilli(got)))); formatErr != nil || again != got {
			t.Fatalf("%d came back as %d and %v", got, again, formatErr)
		}
		for _, layout := range []string{time.RFC3339Nano, time.RFC1123Z, "02/Jan/2006:15:04:05 -0700", "2006-01-02 15:04:05-07"} {
			want, parseErr := time.Parse(layout, text)
			if parseErr != nil {
				continue
			}
			canonical := want.Format(layout) == text && want.Year() > 0 && want.Year() < 9999
			if _, utcOffset := want.Zone(); err == nil && got != want.UnixMilli() || err != nil && canonical && max(utcOffset, -utcOffset) < 24*3600 {
				t.Fatalf("got %d and %v, want %d", got, err, want.UnixMilli())
			}
		}
	})
}

func FuzzEpochNumbersAgreeWithPackageBig(f *testing.F) {
	f.Add("1798192800.123456")
	f.Add("17981928.00123e+11")
	f.Add("-5.5")
	f.Fuzz(func(t *testing.T, text string) {
		got, unit, ok := parseEpochNumber([]byte(text))
		if !ok {
			return
		}
		exact, valid := new(big.Rat).SetString(text)
		if !valid {
			t.Fatalf("accepted as %d", got)
		}
		exact.Mul(exact, map[*epochUnit]*big.Rat{
			seconds: big.NewRat(1000, 1), milliseconds: big.NewRat(1, 1), microseconds: big.NewRat(1, 1e3), nanoseconds: big.NewRat(1, 1e6),
		}[unit])
		if want := new(big.Int).Quo(exact.Num(), exact.Denom()); want.Cmp(big.NewInt(got)) != 0 || got < minMillis || got > maxMillis {
			t.Fatalf("got %d, want %v", got, want)
		}
	})
}

func FuzzDurationAgreesWithPackageTime(f *testing.F) {
	f.Add("1.5d12h")
	f.Add("1h30m")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := ParseDuration(text)
		if err != nil {
			return
		}
		if !strings.Contains(text, "d") {
			if want, err := time.ParseDuration(text); err != nil || got != want {
				t.Fatalf("got %v, want %v and %v", got, want, err)
			}
		}
		if again, err := ParseDuration(FormatDuration(got)); err != nil || again != got {
			t.Fatalf("%v came back as %v and %v", got, again, err)
		}
	})
}
