package segment

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// The endings of a segment's files.
const (
	LogSuffix    = ".log"
	IndexSuffix  = ".index"
	RepairSuffix = ".repair" // a patched copy that is yet to replace the .log file
)

const nameDigits = 20

// Path is the path of a file of the segment at base.
func Path(dir string, base int64, suffix string) string {
	return filepath.Join(dir, fmt.Sprintf("%0*d%s", nameDigits, base, suffix))
}

// ParseName takes apart the name of a segment's file.
func ParseName(name string) (base int64, suffix string, ok bool) {
	suffix = filepath.Ext(name)
	digits := strings.TrimSuffix(name, suffix)
	n, err := strconv.ParseUint(digits, 10, 63)
	known := suffix == LogSuffix || suffix == IndexSuffix || suffix == RepairSuffix
	return int64(n), suffix, err == nil && known && len(digits) == nameDigits
}

// Bases returns, in order, the base offsets of the .log files in a folder's listing.
func Bases(entries []vfs.Entry) []int64 {
	var bases []int64
	for _, e := range entries {
		if base, suffix, ok := ParseName(e.Name); ok && suffix == LogSuffix {
			bases = append(bases, base)
		}
	}
	return bases
}
