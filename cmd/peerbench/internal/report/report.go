// Package report formats measurements as Markdown tables and a chart. Every figure is the
// median of its rounds, and the medians decide whether a target is met.
package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// OurFetch is Millrace read with plain fetches, which is the baseline for group polls.
const OurFetch side.Name = "our fetch"

// Rounds are the measurements of one figure.
type Rounds []float64

// Median returns the median of the rounds, of which there must be at least one.
func (r Rounds) Median() float64 {
	sorted := slices.Sorted(slices.Values(r))
	return (sorted[len(r)/2] + sorted[(len(r)-1)/2]) / 2
}

// Target is a goal for Millrace's figure: Times multiplied by the figure of the side Of.
type Target struct {
	Times float64
	Of    side.Name
}

// Comparison holds the results of one workload on several sides, that is, systems under test.
type Comparison struct {
	Title string
	// Latency means that the figures are in milliseconds. Otherwise they are in records a
	// second.
	Latency   bool
	Must, Aim Target
	// Sides are in the order shown, Millrace first.
	Sides   []side.Name
	Figures map[side.Name]Rounds
}

// Check is the result of testing one limit on resource use or on its growth.
type Check struct {
	Subject, Measure, Figures, Limit string
	Holds                            bool
}

// Report is the outcome of a run.
type Report struct {
	// Conditions are sentences on the command, the hardware and the versions.
	Conditions  []string
	Comparisons []Comparison
	Checks      []Check
}

var columns = []side.Name{side.Millrace, side.Redis, side.JetStream, side.JetStreamSync, side.Floor}

// Markdown returns the report's conditions and tables as Markdown.
func (r Report) Markdown() string {
	var text strings.Builder
	row := func(cells ...string) { text.WriteString("| " + strings.Join(cells, " | ") + " |\n") }
	heading := func(cells ...string) {
		text.WriteString("\n")
		row(cells...)
		text.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
	}
	text.WriteString(strings.Join(r.Conditions, "\n") + "\n")
	if len(r.Comparisons) > 0 {
		text.WriteString("\nRates are records a second. In brackets is Millrace's figure divided by that side's.\n")
		heading(slices.Concat([]string{"Workload"}, cells(func(n side.Name) string { return string(n) }), []string{"Must reach", "Aim", "Spread"})...)
	}
	for _, c := range r.Comparisons {
		row(slices.Concat([]string{c.Title}, cells(c.cell), []string{c.verdict(c.Must), c.verdict(c.Aim), c.spread()})...)
	}
	if len(r.Checks) > 0 {
		heading("Growth", "Measure", "Figures", "Must hold")
	}
	for _, c := range r.Checks {
		row(c.Subject, c.Measure, c.Figures, c.Limit+": "+verdictWord(c.Holds))
	}
	return text.String()
}

func cells(cell func(side.Name) string) (row []string) {
	for _, name := range columns {
		row = append(row, cell(name))
	}
	return row
}

func (c Comparison) ratio(to side.Name) float64 {
	return c.Figures[side.Millrace].Median() / c.Figures[to].Median()
}

func (c Comparison) figure(name side.Name) string {
	if c.Latency {
		return fmt.Sprintf("%.2f ms", c.Figures[name].Median())
	}
	return Rate(c.Figures[name].Median())
}

func (c Comparison) cell(name side.Name) string {
	switch {
	case len(c.Figures[name]) == 0:
		return "–"
	case name == side.Millrace:
		return "**" + c.figure(name) + "**"
	}
	return fmt.Sprintf("%s (%.2f ×)", c.figure(name), c.ratio(name))
}

func (c Comparison) verdict(t Target) string {
	target := fmt.Sprintf("%g × %s", t.Times, t.Of)
	if len(c.Figures[t.Of]) == 0 {
		return target + ": not run"
	}
	if !slices.Contains(columns, t.Of) {
		target += " of " + c.cell(t.Of)
	}
	if c.Latency {
		return "At most " + target + ": " + verdictWord(c.ratio(t.Of) <= t.Times)
	}
	return target + ": " + verdictWord(c.ratio(t.Of) >= t.Times)
}

// spread returns the largest ratio between two rounds of the same side, which shows how noisy
// the run was.
func (c Comparison) spread() string {
	widest := 1.0
	for _, rounds := range c.Figures {
		widest = max(widest, slices.Max(rounds)/slices.Min(rounds))
	}
	return fmt.Sprintf("%.2f ×", widest)
}

func verdictWord(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

// Rate formats a number of records a second in thousands or millions.
func Rate(perSecond float64) string {
	if perSecond >= 1e6 {
		return fmt.Sprintf("%.2f M", perSecond/1e6)
	}
	return fmt.Sprintf("%.1f K", perSecond/1e3)
}
