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

// setGoMemoryLimitFromCgroup sets Go's soft memory limit to three quarters of the
// cgroup's memory limit, unless GOMEMLIMIT is set. Without a soft limit, the
// garbage collector lets the heap grow to twice the live data. The remaining
// quarter is left for socket buffers and the page cache.
func setGoMemoryLimitFromCgroup(logger *slog.Logger) {
	if capBytes, capped := cgroupMemoryLimit(os.DirFS("/")); capped && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(capBytes / 4 * 3)
		logger.Debug("found a memory cap", "bytes", capBytes)
	}
}

// cgroupMemoryLimit returns the lowest memory limit of this process's cgroup and
// its ancestors. capped is false if none of them has a limit.
func cgroupMemoryLimit(root fs.FS) (capBytes int64, capped bool) {
	const none = math.MaxInt64 / 2 // cgroup v1 reports "no limit" as a number near MaxInt64
	capBytes = none
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // the file exists only on Linux
	for line := range strings.Lines(string(memberships)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controller, group, _ := strings.Cut(line, ":")
		file, known := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"}[controller]
		// Check every ancestor up to the root. In a container, the process's own
		// cgroup is mounted at the root, whatever path /proc/self/cgroup gives.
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
