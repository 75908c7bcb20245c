package daemon

import (
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path"
	"runtime/debug"
	"strconv"
	"strings"
)

// heedMemoryCap has the garbage collector stay below three quarters of the
// cgroup's cap, unless GOMEMLIMIT is set. Left alone, it lets the heap grow to
// twice what is in use. The last quarter is for sockets and the page cache.
func heedMemoryCap(logger *slog.Logger) {
	if capBytes, capped := memoryCap(os.DirFS("/")); capped && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(capBytes / 4 * 3)
		logger.Debug("found a memory cap", "bytes", capBytes)
	}
}

// memoryCap returns the lowest cap on this process's cgroup or one above it.
func memoryCap(root fs.FS) (capBytes int64, capped bool) {
	const none = math.MaxInt64 / 2 // version 1 writes "no cap" as a number near the largest
	capBytes = none
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // other systems have none
	for line := range strings.Lines(string(memberships)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controller, group, _ := strings.Cut(line, ":")
		file, known := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"}[controller]
		// A container sees its own group at the top, whatever its path.
		for group = path.Join("/", group); known; group = path.Dir(group) {
			text, _ := fs.ReadFile(root, path.Join("sys/fs/cgroup", controller, group, file))
			if n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
				capBytes = min(capBytes, n)
			}
			known = group != "/"
		}
	}
	return capBytes, capBytes < none
}
