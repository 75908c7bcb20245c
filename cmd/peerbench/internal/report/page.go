package report

import (
	"bytes"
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

// WriteReportAndCharts replaces the text between the markers with the report. It saves the charts
// beside the page, under names that begin with the page's.
func (p MarkdownPage) WriteReportAndCharts(r Report) error {
	var text bytes.Buffer
	text.WriteString(p.before + pageBegin + "\n\n" + r.Markdown())
	for _, chart := range []struct{ suffix, description, svg string }{
		{"-partitions.svg", "The rate of produce against the number of partitions", r.PartitionChartSVG()},
		{".svg", "The workloads' figures as bars", r.ChartSVG()},
	} {
		if chart.svg == "" {
			continue
		}
		path := strings.TrimSuffix(p.path, filepath.Ext(p.path)) + chart.suffix
		if err := os.WriteFile(path, []byte(chart.svg), 0o644); err != nil {
			return err
		}
		fmt.Fprintf(&text, "\n![%s](%s)\n", chart.description, filepath.Base(path))
	}
	text.WriteString("\n" + pageEnd + p.after)
	return os.WriteFile(p.path, text.Bytes(), 0o644)
}
