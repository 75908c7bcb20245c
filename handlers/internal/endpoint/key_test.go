package endpoint

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/query"
)

// A header that is misread as no condition, or as *, would let a write through that its sender forbade.
func FuzzAConditionIsRefusedOrKept(f *testing.F) {
	for _, seed := range []string{"", ",", "*", `"*"`, `W/"a"`, `"a,b" , "c",`, `"a""b"`, "\"\xff\"", `"a`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, header string) {
		var q query.Query
		etags := etagsIn(&http.Request{Header: http.Header{"If-Match": {header}}}, &q, "If-Match", false)
		if q.Err() != nil || header == "*" {
			return
		}
		if len(etags) == 0 || 2*len(etags) != strings.Count(header, `"`) || slices.Contains(etags, cluster.AnyETag) {
			t.Errorf("%q was read as %q", header, etags)
		}
	})
}
