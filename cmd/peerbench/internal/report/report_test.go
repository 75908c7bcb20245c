package report

import (
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

func TestVerdictsFollowFromTheMedians(t *testing.T) {
	figures := map[side.Name]Rounds{side.Millrace: {9000, 4000, 3000}, side.Redis: {1000, 1000, 1000}}
	text := Report{Comparisons: []Comparison{
		{Title: "Rate", Must: Target{3, side.Redis}, Aim: Target{6, side.Redis}, Figures: figures},
		{Title: "Wait", Latency: true, Must: Target{3, side.Redis}, Aim: Target{1, side.Floor}, Figures: figures},
	}}.Markdown()
	for _, want := range []string{
		"| Rate | **4.0 K** | 1.0 K (4.00 ×) | – | – | – | 3 × Redis: met | 6 × Redis: **missed** | 3.00 × |",
		"| At most 3 × Redis: **missed** | 1 × Floor: not run |",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %s in\n%s", want, text)
		}
	}
}
