package feed

import (
	"github.com/millrace-mq/millrace/store/rawjson"
)

// withoutPartition returns a function that removes the field partition from each whole record, and
// calls emit with the rest. The broker then picks the partition as it does for a new record.
func withoutPartition(emit emitRecordFunc) emitRecordFunc {
	var compact, kept, scratch []byte
	return func(record []byte, at inputPosition) error {
		if record[0] != '{' {
			return emit(record, at) // It will be refused, with the reason.
		}
		compact, kept = rawjson.AppendCompact(compact[:0], record), append(kept[:0], '{')
		for name, value := range rawjson.Members(compact) {
			if string(rawjson.Unquote(name, &scratch)) == "partition" {
				continue
			}
			if len(kept) > 1 {
				kept = append(kept, ',')
			}
			kept = append(append(append(kept, name...), ':'), value...)
		}
		kept = append(kept, '}')
		return emit(kept, at)
	}
}
