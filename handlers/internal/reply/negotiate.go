package reply

import (
	"slices"
	"strconv"
	"strings"
)

// PreferredOffer returns the offer that an Accept or Accept-Encoding header gives the highest
// weight. If weights are equal, the earlier offer wins. It returns "" if the header names no
// offer. Offers must be in lower case, and wildcards in the header are ignored.
func PreferredOffer(header []string, offers ...string) string {
	best, bestWeight := -1, 0.0
	for _, line := range header {
		for item := range strings.SplitSeq(strings.ToLower(line), ",") {
			name, parameters, _ := strings.Cut(item, ";")
			offer, w := slices.Index(offers, strings.TrimSpace(name)), qualityValue(parameters)
			if offer >= 0 && (w > bestWeight || w == bestWeight && offer < best) {
				best, bestWeight = offer, w
			}
		}
	}
	if best < 0 {
		return ""
	}
	return offers[best]
}

func qualityValue(parameters string) float64 {
	for parameter := range strings.SplitSeq(parameters, ";") {
		if text, ok := strings.CutPrefix(strings.TrimSpace(parameter), "q="); ok {
			w, _ := strconv.ParseFloat(text, 64) // a malformed weight counts as 0
			return w
		}
	}
	return 1
}
