package report

import (
	"fmt"
	"strconv"
)

// Unit says how to show a figure, and in which direction it improves.
type Unit struct {
	Format         func(float64) string
	higherIsBetter bool
}

// The figures of these units are in records a second, seconds, bytes, fractions, ratios or records.
var (
	PerSecond = Unit{Format: func(r float64) string { return formatRate(r) + " records/s" }, higherIsBetter: true}
	Latency   = scaledUnit("%.2f ms", 1e3)
	Ms        = scaledUnit("%.0f ms", 1e3)
	Bytes     = scaledUnit("%.0f bytes", 1)
	KB        = scaledUnit("%.1f KB", 1e-3)
	MB        = scaledUnit("%.1f MB", 1e-6)
	Percent   = scaledUnit("%.1f%%", 100)
	Ratio     = scaledUnit("%.2f ×", 1)
	Count     = scaledUnit("%.0f", 1)
)

func scaledUnit(format string, factor float64) Unit {
	return Unit{Format: func(figure float64) string { return fmt.Sprintf(format, figure*factor) }}
}

// formatRate formats a number of records a second in thousands or millions.
func formatRate(perSecond float64) string {
	if perSecond >= 1e6 {
		return fmt.Sprintf("%.2f M", perSecond/1e6)
	}
	return fmt.Sprintf("%.1f K", perSecond/1e3)
}

// FormatCount formats a number that is not negative, with commas between its thousands.
func FormatCount(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", FormatCount(n/1000), n%1000)
}

// noFigure fills a cell that has nothing to show.
const noFigure = "–"

func formatRatio(numerator, denominator float64) string {
	if denominator <= 0 {
		return noFigure
	}
	return fmt.Sprintf("%.2f ×", numerator/denominator)
}
