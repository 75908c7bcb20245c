// Package report formats measurements as Markdown tables and a chart. Every figure is the
// median of its rounds.
package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// Rounds are the measurements of one figure.
type Rounds []float64

// Median returns the median of the rounds, of which there must be at least one.
func (r Rounds) Median() float64 {
	sorted := slices.Sorted(slices.Values(r))
	return (sorted[len(r)/2] + sorted[(len(r)-1)/2]) / 2
}

// Comparison holds the results of one workload on several sides, that is, systems under test.
type Comparison struct {
	Title string
	// Latency means that the figures are in seconds. Otherwise they are in records a second.
	Latency bool
	// Sides are in the order shown, Millrace first. One of them may be Millrace under another
	// load, with a name that says which.
	Sides   []side.Name
	Figures map[side.Name]Rounds
}

// Measurement is a figure of Millrace alone, at one size or at a small and a large one.
type Measurement struct {
	Subject, Measure string
	Unit             Unit
	Sizes            []Rounds
}

// Report is the outcome of a run.
type Report struct {
	// Conditions are sentences on the command, the hardware and the versions.
	Conditions   []string
	Comparisons  []Comparison
	Measurements []Measurement
	// Changes appear only in BaselineMarkdown.
	Changes []Change
}

var columns = []side.Name{side.Millrace, side.Redis, side.JetStream, side.JetStreamSync, side.Floor}

// table builds Markdown text with tables in it.
type table struct{ strings.Builder }

func (t *table) row(cells ...string) { t.WriteString("| " + strings.Join(cells, " | ") + " |\n") }

func (t *table) heading(cells ...string) {
	t.WriteString("\n")
	t.row(cells...)
	t.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
}

// Markdown returns the report's conditions and tables as Markdown.
func (r Report) Markdown() string {
	var t table
	t.WriteString(strings.Join(r.Conditions, "\n") + "\n")
	if len(r.Comparisons) > 0 {
		t.WriteString("\nRates are records a second. In brackets is Millrace's figure divided by that side's.\n")
		t.heading(slices.Concat([]string{"Workload"}, cells(func(n side.Name) string { return string(n) }), []string{"Millrace under another load", "Spread"})...)
	}
	for _, c := range r.Comparisons {
		t.row(slices.Concat([]string{c.Title}, cells(c.cell), []string{c.otherLoad(), c.spread()})...)
	}
	if len(r.Measurements) > 0 {
		t.heading("Millrace alone", "Measure", "Figures")
	}
	for _, m := range r.Measurements {
		t.row(m.Subject, m.Measure, m.figures())
	}
	return t.String()
}

func cells(cell func(side.Name) string) (row []string) {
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
	return Unit{Format: rate, higherIsBetter: true}
}

func (c Comparison) figure(name side.Name) string { return c.Unit().Format(c.Figures[name].Median()) }

func (c Comparison) cell(name side.Name) string {
	switch {
	case len(c.Figures[name]) == 0:
		return noFigure
	case name == side.Millrace:
		return "**" + c.figure(name) + "**"
	}
	return fmt.Sprintf("%s (%s)", c.figure(name), ratio(c.Figures[side.Millrace].Median(), c.Figures[name].Median()))
}

// otherLoad returns the cell of the side that has no column of its own.
func (c Comparison) otherLoad() string {
	for _, name := range c.Sides {
		if !slices.Contains(columns, name) {
			return fmt.Sprintf("%s: %s", name, c.cell(name))
		}
	}
	return noFigure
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

func (m Measurement) figures() string {
	small := m.Sizes[0].Median()
	if len(m.Sizes) == 1 {
		return m.Unit.Format(small)
	}
	large := m.Sizes[1].Median()
	text := m.Unit.Format(small) + ", then " + m.Unit.Format(large)
	if small > 0 {
		text += " (" + ratio(large, small) + ")"
	}
	return text
}
