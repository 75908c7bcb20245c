package report

import (
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

func TestFiguresAreTheMediansOfTheirRounds(t *testing.T) {
	text := Report{
		Comparisons: []Comparison{{
			Title: "Rate", Sides: []side.SystemName{side.Millrace, side.Redis, "Fetch"},
			Figures: map[side.SystemName]RoundResults{side.Millrace: {9000, 4000, 3000}, side.Redis: {1000, 1000, 1000}, "Fetch": {8000, 8000, 8000}},
		}},
		Measurements: []Measurement{
			{Subject: "Two sizes", Measure: "Heap", Unit: MB, Sizes: []RoundResults{{1e6, 3e6}, {3e6, 3e6}}},
			{Subject: "From none", Measure: "Records", Unit: Count, Sizes: []RoundResults{{0}, {5}}},
		},
	}.Markdown()
	wantRows(t, text,
		"| Rate | **4.0 K** | 1.0 K (4.00 ×) | – | – | – | Fetch: 8.0 K (0.50 ×) | 3.00 × |",
		"| Two sizes | Heap | 2.0 MB, then 3.0 MB (1.50 ×) |",
		"| From none | Records | 0, then 5 |")
}

func TestOnlyRoundsThatDoNotOverlapCountAsAChange(t *testing.T) {
	low, middle, high := RoundResults{1000, 2000, 3000}, RoundResults{2000, 3000, 4500}, RoundResults{4000, 5000, 6000}
	r := Report{Changes: []BaselineChange{
		{Title: "Slower", Unit: PerSecond, Now: low, Baseline: high},
		{Title: "Smaller", Unit: KB, Now: low, Baseline: high},
		{Title: "Larger", Unit: KB, Now: high, Baseline: low},
		{Title: "Overlapping", Unit: KB, Now: middle, Baseline: low},
		{Title: "Once", Unit: KB, Now: high[:1], Baseline: low[:1]},
	}}
	wantRows(t, r.BaselineMarkdown(),
		"| Slower | 2.0 K records/s | 5.0 K records/s | 0.40 × | 0.25 to 0.50 × | **worse** |",
		"| Smaller | 2.0 KB | 5.0 KB | 0.40 × | 0.25 to 0.50 × | better |",
		"| Larger | 5.0 KB | 2.0 KB | 2.50 × | 2.00 to 4.00 × | **worse** |",
		"| Overlapping | 3.0 KB | 2.0 KB | 1.50 × | 1.50 to 2.00 × | within noise |",
		"| Once | 4.0 KB | 1.0 KB | 4.00 × | 4.00 to 4.00 × | too few rounds |")
}

func wantRows(t *testing.T, text string, rows ...string) {
	t.Helper()
	for _, want := range rows {
		if !strings.Contains(text, want) {
			t.Errorf("no %s in\n%s", want, text)
		}
	}
}
