package main

import (
	"encoding/xml"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryWorkloadRunsOnEverySideAndCleansUp(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("redis-server"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("needs redis-server")
	}
	data, out := t.TempDir(), t.TempDir()
	page := filepath.Join(out, "page.md")
	must(t, os.WriteFile(page, []byte("Above\n<!-- peerbench: begin -->stale<!-- peerbench: end -->\nBelow\n"), 0o600))
	o, err := parseOptions([]string{"-rounds", "1", "-window", "20ms", "-scale", "0.002", "-log", "../../docs/reference/api.md", "-dir", data, "-page", page})
	must(t, err)
	var printed strings.Builder
	must(t, o.runWorkloadsAndReport(t.Context(), &printed))

	table := printed.String()
	if len(o.Report.Comparisons) != 21 || len(o.Report.Measurements) != 37 {
		t.Errorf("rows are missing from\n%s", table)
	}
	written, err := os.ReadFile(page)
	must(t, err)
	if text := string(written); !strings.HasPrefix(text, "Above") || !strings.Contains(text, table) || strings.Contains(text, "stale") || !strings.HasSuffix(text, "Below\n") {
		t.Errorf("the page is\n%s", text)
	}
	svg, err := os.ReadFile(filepath.Join(out, "page.svg"))
	must(t, err)
	var chart struct {
		Rects  []struct{} `xml:"rect"`
		Points []struct{} `xml:"circle"`
	}
	if must(t, xml.Unmarshal(svg, &chart)); len(chart.Rects) != 1+61 {
		t.Errorf("the chart has %d rectangles, want a background and a bar for each of 61 figures", len(chart.Rects))
	}
	svg, err = os.ReadFile(filepath.Join(out, "page-partitions.svg"))
	must(t, err)
	if must(t, xml.Unmarshal(svg, &chart)); len(chart.Points) != 14 {
		t.Errorf("the chart of rate against partitions has %d points, want 14", len(chart.Points))
	}
	if left, err := os.ReadDir(data); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestTheBaselineIsPrintedAndStaysOutOfThePage(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	page, binary := filepath.Join(out, "page.md"), filepath.Join(out, "older")
	must(t, os.WriteFile(page, []byte("<!-- peerbench: begin --><!-- peerbench: end -->"), 0o600))
	must(t, exec.CommandContext(t.Context(), "go", "-C", repository, "build", "-o", binary, "./cmd/millrace").Run())
	o, err := parseOptions([]string{"-run", "queue,foot*", "-baseline", binary, "-peers=false", "-rounds", "1", "-window", "20ms", "-scale", "0.002", "-dir", t.TempDir(), "-page", page})
	must(t, err)
	var printed strings.Builder
	must(t, o.runWorkloadsAndReport(t.Context(), &printed))

	if len(o.Report.Changes) != 3 || !strings.Contains(printed.String(), "| Beside the baseline |") {
		t.Errorf("want the queue's rate, start-up and memory beside the baseline in\n%s", &printed)
	}
	for _, path := range []string{page, filepath.Join(out, "page.svg")} {
		written, err := os.ReadFile(path)
		if must(t, err); strings.Contains(string(written), "| Baseline") || strings.Contains(string(written), ">Baseline") || strings.Contains(string(written), binary) {
			t.Errorf("%s shows the baseline:\n%s", path, written)
		}
	}
}

func TestAWrongFlagIsNamed(t *testing.T) {
	for args, want := range map[string]string{"-run fetch,fast": `"fast"`, "-rounds 0": "-rounds", "-scale NaN": "-scale", "-window 0": "-window", "fetch": "-run", "-run [": `"["`, "-baseline ./missing": "-baseline"} {
		if _, err := parseOptions(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
