package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// These are the edges of the plot in the chart of rate against partitions, in pixels.
const (
	plotLeft, plotRight = 80, 560
	plotTop, plotBottom = 50, 330
)

var lines = []struct {
	system side.SystemName
	colour string
}{{side.Millrace, "#0b6bcb"}, {side.Redis, "#c4432b"}, {side.JetStream, "#2a7d4f"}, {side.JetStreamSync, "#6e7781"}}

// PartitionChartSVG is an SVG with a line for each system, which shows its rate of produce against
// the number of partitions. It is empty unless at least two numbers of partitions were measured.
func (r Report) PartitionChartSVG() string {
	points := slices.DeleteFunc(slices.Clone(r.Comparisons), func(c Comparison) bool { return c.Partitions == 0 })
	slices.SortStableFunc(points, func(a, b Comparison) int { return cmp.Compare(a.Partitions, b.Partitions) })
	if len(points) == 0 || points[0].Partitions == points[len(points)-1].Partitions {
		return ""
	}
	highest := 1.0
	for _, c := range points {
		for _, rounds := range c.Figures {
			highest = max(highest, rounds.Median())
		}
	}
	step := gridStep(highest)
	top := math.Ceil(highest/step) * step
	fewest, most := float64(points[0].Partitions), float64(points[len(points)-1].Partitions)
	x := func(c Comparison) float64 {
		return plotLeft + (plotRight-plotLeft)*math.Log(float64(c.Partitions)/fewest)/math.Log(most/fewest)
	}
	y := func(rate float64) int { return plotBottom - int((plotBottom-plotTop)*rate/top) }

	var d drawing
	d.text(margin, margin+barHeight/2, ` font-weight="bold"`, "Produce: 1,000 keyed records a request (records/s; higher is better)")
	for rate := 0.0; rate <= top; rate += step {
		d.element(`<path d="M%d %dH%d" stroke="#d8dee4"/>`, plotLeft, y(rate), plotRight)
		d.text(plotLeft-12, y(rate)+4, ` text-anchor="end"`, formatRate(rate))
	}
	for _, c := range points {
		d.text(x(c), plotBottom+rowHeight, ` text-anchor="middle"`, FormatCount(c.Partitions))
	}
	d.text((plotLeft+plotRight)/2, plotBottom+2*rowHeight, ` text-anchor="middle"`, "Partitions, or a peer's streams (logarithmic scale)")
	for i, line := range lines {
		var path strings.Builder
		for _, c := range points {
			if rounds := c.Figures[line.system]; len(rounds) > 0 {
				fmt.Fprintf(&path, "%.0f,%d ", x(c), y(rounds.Median()))
				d.element(`<circle cx="%.0f" cy="%d" r="4" fill="%s"/>`, x(c), y(rounds.Median()), line.colour)
			}
		}
		if path.Len() > 0 {
			d.element(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`, path.String(), line.colour)
			d.text(plotRight+2*margin, plotTop+4+i*rowHeight, fmt.Sprintf(` fill="%s"`, line.colour), "● "+string(line.system))
		}
	}
	return d.svg("The rate of produce against the number of partitions", plotBottom+2*rowHeight+margin)
}

// gridStep returns a round distance between grid lines, of which at most ten reach the highest rate.
func gridStep(highest float64) float64 {
	step := math.Pow(10, math.Floor(math.Log10(highest)))
	if highest < 3*step {
		return step / 2
	}
	return step
}
