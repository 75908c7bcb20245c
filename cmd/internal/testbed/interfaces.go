package testbed

import (
	"io"
	"os"

	"github.com/gofrs/flock"
)

// LockInterfaces keeps the tests that make Docker networks apart from those that
// run Chromium, which fails its requests with ERR_NETWORK_CHANGED whenever one of
// the machine's interfaces comes or goes. The lock is on this package's folder,
// as seen from one beside it, and ends with the process at the latest.
func LockInterfaces() (io.Closer, error) {
	lock := flock.New("../testbed", flock.SetFlag(os.O_RDONLY))
	return lock, lock.Lock()
}
