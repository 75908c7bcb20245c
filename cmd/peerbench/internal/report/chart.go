package report

import (
	"fmt"
	"html"
	"strings"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

// These are the chart's dimensions, in pixels.
const (
	chartWidth = 760
	margin     = 16
	barLeft    = 170
	barMax     = 480
	barHeight  = 15
	rowHeight  = 20
)

// ChartSVG is an SVG with a group of bars for each comparison, each on a linear
// scale of its own. It has its own background, so it suits dark pages too.
func (r Report) ChartSVG() string {
	var body drawing
	y := margin
	for _, c := range r.Comparisons {
		unit, longest := " (records/s; longer is better)", 0.0
		if c.Latency {
			unit = " (shorter is better)"
		}
		for _, rounds := range c.Figures {
			longest = max(longest, rounds.Median())
		}
		y += barHeight
		body.text(margin, y, ` font-weight="bold"`, c.Title+unit)
		for _, name := range c.Sides {
			colour, width := "#9aa4af", max(1, barMax*c.Figures[name].Median()/longest)
			if name == side.Millrace {
				colour = "#0b6bcb"
			}
			y += rowHeight
			body.text(barLeft-8, y, ` text-anchor="end"`, string(name))
			body.element(`<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, barLeft, y-barHeight+3, width, barHeight, colour)
			body.text(barLeft+width+6, y, "", c.formatMedian(name))
		}
		y += margin
	}
	return body.svg("Millrace and its peers in each workload", y)
}

// drawing collects the elements of an SVG image.
type drawing struct{ elements strings.Builder }

func (d *drawing) element(format string, args ...any) { fmt.Fprintf(&d.elements, format+"\n", args...) }

func (d *drawing) text(x float64, y int, style, content string) {
	d.element(`<text x="%.0f" y="%d"%s>%s</text>`, x, y, style, html.EscapeString(content))
}

func (d *drawing) svg(title string, height int) string {
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>%s</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, chartWidth, height, title, d.elements.String())
}
