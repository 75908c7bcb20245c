package feed

import (
	"fmt"
	"strings"
)

// warnOfMissingFields warns if records have lacked the key field or the timestamp field. It warns only
// once of each. finished says whether all the input has been sent.
func (f *feed) warnOfMissingFields(finished bool) {
	total := FormatRecordCount(f.counts.Stored + f.counts.AlreadyStored)
	if !finished {
		total += " so far"
	}
	warn := func(warned *bool, count int, flag, path, result string) {
		if count == 0 || *warned {
			return
		}
		*warned = true
		text := fmt.Sprintf("%s %q is missing or null in %d of %s, and such records %s", flag, path, count, total, result)
		if plain := strings.TrimLeft(path, "$."); strings.HasPrefix(path, ".") || strings.HasPrefix(path, "$.") {
			text += fmt.Sprintf("; a path starts with a field's name, as in %q", plain)
		}
		f.opts.Warn(text)
	}
	warn(&f.warnedOfKeys, f.counts.MissingKeyField, "--key-field", f.opts.Values.KeyField, "have no key")
	warn(&f.warnedOfTimestamps, f.counts.MissingTimestampField, "--timestamp-field", f.opts.Values.TimestampField, "get the time of append")
}
