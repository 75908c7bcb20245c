// Package report formats measurements as Markdown tables and a chart. Every figure is the
// median of its rounds.
package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// RoundResults holds the values that one figure, such as a throughput, had in each round of a
// workload.
type RoundResults []float64

// Median returns the median of the rounds, of which there must be at least one.
func (r RoundResults) Median() float64 {
	sorted := slices.Sorted(slices.Values(r))
	return (sorted[len(r)/2] + sorted[(len(r)-1)/2]) / 2
}

// Comparison holds the results of one workload on several sides, that is, systems under test.
type Comparison struct {
	Title string
	// Latency means that the figures are in seconds. Otherwise they are in records a second.
	Latency bool
	// Partitions, unless it is 0, places the comparison in the chart of rate against partitions.
	Partitions int
	// Sides lists the compared systems in the order shown, Millrace first. One of them may be
	// Millrace under another load, with a name that says which.
	Sides   []side.SystemName
	Figures map[side.SystemName]RoundResults
}

// Measurement is a result that is not compared with other systems. It is taken at one workload
// size, or at a small and a large size.
type Measurement struct {
	Subject, Measure string
	Unit             Unit
	Sizes            []RoundResults
}

// Report is the outcome of a run.
type Report struct {
	// Conditions are sentences that state the command line, hardware and software versions of the
	// run.
	Conditions   []string
	Comparisons  []Comparison
	Measurements []Measurement
	// Changes compares this Millrace with an older binary. Only BaselineMarkdown prints it.
	Changes []BaselineChange
}

var columns = []side.SystemName{side.Millrace, side.Redis, side.JetStream, side.JetStreamSync, side.Floor}

// markdownTable builds Markdown text with tables in it.
type markdownTable struct{ strings.Builder }

func (t *markdownTable) addRow(cells ...string) {
	t.WriteString("| " + strings.Join(cells, " | ") + " |\n")
}

func (t *markdownTable) startTable(cells ...string) {
	t.WriteString("\n")
	t.addRow(cells...)
	t.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
}

// Markdown returns the report's conditions and tables as Markdown.
func (r Report) Markdown() string {
	var t markdownTable
	t.WriteString(strings.Join(r.Conditions, "\n") + "\n")
	if len(r.Comparisons) > 0 {
		t.WriteString("\nRates are records a second. In brackets is Millrace's figure divided by that side's.\n")
		t.startTable(slices.Concat([]string{"Workload"}, cellPerSystem(func(n side.SystemName) string { return string(n) }), []string{"Millrace under another load", "Spread"})...)
	}
	for _, c := range r.Comparisons {
		t.addRow(slices.Concat([]string{c.Title}, cellPerSystem(c.resultCell), []string{c.otherLoadCell(), c.maxRoundRatioCell()})...)
	}
	if len(r.Measurements) > 0 {
		t.startTable("Millrace alone", "Measure", "Figures")
	}
	for _, m := range r.Measurements {
		t.addRow(m.Subject, m.Measure, m.formatMedians())
	}
	return t.String()
}

func cellPerSystem(cell func(side.SystemName) string) (row []string) {
	for _, name := range columns {
		row = append(row, cell(name))
	}
	return row
}

// Unit returns the unit of the comparison's figures.
func (c Comparison) Unit() Unit {
	if c.Latency {
		return Latency
	}
	return Unit{Format: formatRate, higherIsBetter: true}
}

func (c Comparison) formatMedian(name side.SystemName) string {
	return c.Unit().Format(c.Figures[name].Median())
}

func (c Comparison) resultCell(name side.SystemName) string {
	switch {
	case len(c.Figures[name]) == 0:
		return noFigure
	case name == side.Millrace:
		return "**" + c.formatMedian(name) + "**"
	}
	return fmt.Sprintf("%s (%s)", c.formatMedian(name), formatRatio(c.Figures[side.Millrace].Median(), c.Figures[name].Median()))
}

// otherLoadCell returns the table cell for Millrace under a different load, if the comparison has
// such a result. It has no column of its own, as the other systems do.
func (c Comparison) otherLoadCell() string {
	for _, name := range c.Sides {
		if !slices.Contains(columns, name) {
			return fmt.Sprintf("%s: %s", name, c.resultCell(name))
		}
	}
	return noFigure
}

// maxRoundRatioCell returns the largest ratio between two rounds of the same side, which shows how
// noisy the run was.
func (c Comparison) maxRoundRatioCell() string {
	widest := 1.0
	for _, rounds := range c.Figures {
		widest = max(widest, slices.Max(rounds)/slices.Min(rounds))
	}
	return fmt.Sprintf("%.2f ×", widest)
}

func (m Measurement) formatMedians() string {
	small := m.Sizes[0].Median()
	if len(m.Sizes) == 1 {
		return m.Unit.Format(small)
	}
	large := m.Sizes[1].Median()
	text := m.Unit.Format(small) + ", then " + m.Unit.Format(large)
	if small > 0 {
		text += " (" + formatRatio(large, small) + ")"
	}
	return text
}
