package endpoint

import (
	"math"
	"slices"

	"github.com/millrace-mq/millrace/handlers/internal/query"
)

const defaultPageSize = 1000

// PageSize returns the limit parameter of a route that lists things in pages.
func PageSize(q *query.Query) int { return int(q.Int("limit", defaultPageSize, 1, math.MaxInt64)) }

// Page returns up to size of the sorted items, starting with the first one for which isAfter
// is true. It also reports whether more items follow.
func Page[T any](items []T, size int, isAfter func(T) bool) (_ []T, more bool) {
	first := slices.IndexFunc(items, isAfter)
	if first < 0 {
		return nil, false
	}
	items = items[first:]
	return items[:min(size, len(items))], size < len(items)
}
