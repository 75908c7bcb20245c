package segment

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/store/internal/vfs"
)

// These are the suffixes of a segment's file names.
const (
	LogSuffix    = ".log"
	IndexSuffix  = ".index"
	RepairSuffix = ".repair" // This is a repaired copy that has not yet replaced the .log file.
)

const nameDigits = 20

// Path returns the path of the file with this suffix for the segment whose first offset is base.
func Path(dir string, base int64, suffix string) string {
	return filepath.Join(dir, fmt.Sprintf("%0*d%s", nameDigits, base, suffix))
}

// ParseName splits a segment's file name into its base offset and suffix. ok is false for any other
// name.
func ParseName(name string) (base int64, suffix string, ok bool) {
	base, suffix, ok = SplitName(name)
	return base, suffix, ok && (suffix == LogSuffix || suffix == IndexSuffix || suffix == RepairSuffix)
}

// SplitName splits any name that Path makes into its offset and suffix. ok is false for any other name.
func SplitName(name string) (offset int64, suffix string, ok bool) {
	digits, _, _ := strings.Cut(name, ".")
	n, err := strconv.ParseUint(digits, 10, 63)
	return int64(n), name[len(digits):], err == nil && len(digits) == nameDigits
}

// BaseOffsets returns, in order, the base offsets of the .log files in a folder's listing.
func BaseOffsets(entries []vfs.Entry) []int64 {
	var bases []int64
	for _, e := range entries {
		if base, suffix, ok := ParseName(e.Name); ok && suffix == LogSuffix {
			bases = append(bases, base)
		}
	}
	return bases
}

// RangePath returns the path of the file with this suffix for the offsets [first, next).
func RangePath(dir string, first, next int64, suffix string) string {
	return Path(dir, first, "."+Path("", next, suffix))
}

// ParseRangeName returns the offsets in a name that RangePath makes with this suffix. ok is false for any
// other name.
func ParseRangeName(name, suffix string) (first, next int64, ok bool) {
	first, rest, ok := SplitName(name)
	next, rest, hasNext := SplitName(strings.TrimPrefix(rest, "."))
	return first, next, ok && hasNext && rest == suffix
}
