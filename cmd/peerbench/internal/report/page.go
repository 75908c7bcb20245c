package report

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	pageBegin = "<!-- peerbench: begin -->"
	pageEnd   = "<!-- peerbench: end -->"
)

// MarkdownPage is a Markdown file in which two marker comments enclose the report.
type MarkdownPage struct{ path, before, after string }

// ReadMarkdownPage reads a page. It fails unless the file has both markers.
func ReadMarkdownPage(path string) (MarkdownPage, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return MarkdownPage{}, err
	}
	before, rest, _ := strings.Cut(string(text), pageBegin)
	_, after, found := strings.Cut(rest, pageEnd)
	if !found {
		return MarkdownPage{}, fmt.Errorf("%s needs %s and, after it, %s", path, pageBegin, pageEnd)
	}
	return MarkdownPage{path, before, after}, nil
}

// WriteReportAndChart replaces the text between the markers with the report. It saves the chart
// under the page's name with the extension .svg.
func (p MarkdownPage) WriteReportAndChart(r Report) error {
	chart := strings.TrimSuffix(p.path, filepath.Ext(p.path)) + ".svg"
	if err := os.WriteFile(chart, []byte(r.ChartSVG()), 0o644); err != nil {
		return err
	}
	text := fmt.Sprintf("%s%s\n\n%s\n![The workloads' figures as bars](%s)\n\n%s%s", p.before, pageBegin, r.Markdown(), filepath.Base(chart), pageEnd, p.after)
	return os.WriteFile(p.path, []byte(text), 0o644)
}
