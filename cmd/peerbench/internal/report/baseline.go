package report

import (
	"fmt"
	"slices"
)

// BaselineChange holds one figure of this Millrace and of the baseline, which is an older binary. The
// rounds at the same index were measured one after the other.
type BaselineChange struct {
	Title         string
	Unit          Unit
	Now, Baseline RoundResults
}

// minRoundsToJudge is the smallest number of rounds with which a change can be told from noise.
const minRoundsToJudge = 3

// BaselineMarkdown returns the table of changes from the baseline, or "" if there are none.
func (r Report) BaselineMarkdown() string {
	if len(r.Changes) == 0 {
		return ""
	}
	var t markdownTable
	t.WriteString("\nA figure is worse or better only if each of its rounds is worse or better than every round of the baseline.\n")
	t.startTable("Beside the baseline", "Millrace", "Baseline", "Ratio", "Ratio in single rounds", "Verdict")
	for _, c := range r.Changes {
		now, baseline := c.Now.Median(), c.Baseline.Median()
		t.addRow(c.Title, c.Unit.Format(now), c.Unit.Format(baseline), formatRatio(now, baseline), c.ratioRangeCell(), c.verdictCell())
	}
	return t.String()
}

func (c BaselineChange) ratioRangeCell() string {
	if slices.Min(c.Baseline) <= 0 {
		return noFigure
	}
	ratios := make([]float64, len(c.Now))
	for i := range ratios {
		ratios[i] = c.Now[i] / c.Baseline[i]
	}
	return fmt.Sprintf("%.2f to %.2f ×", slices.Min(ratios), slices.Max(ratios))
}

func (c BaselineChange) verdictCell() string {
	higher, lower := slices.Min(c.Now) > slices.Max(c.Baseline), slices.Max(c.Now) < slices.Min(c.Baseline)
	switch {
	case len(c.Now) < minRoundsToJudge:
		return "too few rounds"
	case !higher && !lower:
		return "within noise"
	case higher == c.Unit.higherIsBetter:
		return "better"
	}
	return "**worse**"
}
