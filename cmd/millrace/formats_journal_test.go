package main_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The sample is the data folder, without etcd's files, of a broker that was killed just after it had
// acknowledged three requests. Each had one record for each of the four partitions of "orders".
func TestTheSampleWithAJournalOpens(t *testing.T) {
	t.Parallel()
	o := opened{T: t, dir: filepath.Join(samplesDir, "v2", "journal"), data: t.TempDir()}
	o.unpack()
	shell := newShell(t, "DATA="+o.data)
	expect := func(format int, segmentIsEmpty bool) (dump string) {
		t.Helper()
		segment, err := os.ReadFile(filepath.Join(o.data, "orders-3", "00000000000000000000.log"))
		must(t, err)
		if got := o.folderFormat(); got != format || (len(segment) == 0) != segmentIsEmpty {
			t.Errorf("got format %d and a segment of %d bytes", got, len(segment))
		}
		return runBlock(t, shell, `millrace log verify "$DATA" && millrace log dump "$DATA"`)
	}
	before := expect(2, true)
	for i := range 12 {
		if value := fmt.Sprintf(`value "request %d, partition %d"`, i/4, i%4); strings.Count(before, value) != 1 {
			t.Errorf("want %s once in:\n%s", value, before)
		}
	}
	runBlock(t, shell, `millrace log replay "$DATA"`)
	if after := expect(1, false); after != before {
		t.Errorf("the replay changed the logs from\n%s\nto\n%s", before, after)
	}
}
