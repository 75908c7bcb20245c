package topicio

import (
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// AnyETag matches every key that exists, as it does in HTTP.
const AnyETag = "*"

// etagOf returns the ETag of a key's record. The offset alone would not do: it is used again after a
// data loss, but in a later leader epoch, and in a later topic of the same name, but under another id.
func etagOf(t catalog.Topic, v peer.KeyVersion) string {
	return t.ID + "-" + strconv.FormatInt(int64(v.Epoch), 10) + "-" + strconv.FormatInt(v.Offset, 10)
}

// versionsOf returns the versions that the ETags name. It leaves out the ETags that the topic cannot
// have given out, since they match no record.
func versionsOf(t catalog.Topic, etags []string) (set peer.KeyVersions) {
	for _, etag := range etags {
		set.Any = set.Any || etag == AnyETag
		epochText, offsetText, _ := strings.Cut(strings.TrimPrefix(etag, t.ID+"-"), "-")
		// If either number is malformed, the comparison below fails.
		epoch, _ := strconv.ParseInt(epochText, 10, 32)
		offset, _ := strconv.ParseInt(offsetText, 10, 64)
		if v := (peer.KeyVersion{Epoch: int32(epoch), Offset: offset}); etagOf(t, v) == etag {
			set.Versions = append(set.Versions, v)
		}
	}
	return set
}
