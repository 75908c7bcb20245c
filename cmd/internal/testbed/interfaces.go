package testbed

import (
	"io"
	"os"

	"github.com/gofrs/flock"
)

// LockAgainstDockerAndChromiumTests takes a file lock that stops Docker tests and Chromium tests
// from running at the same time. Creating a Docker network adds a network interface to the machine,
// and Chromium then fails its requests with ERR_NETWORK_CHANGED.
//
// The locked file is this package's folder, so the caller's working folder must be
// a sibling of it. Closing the result, or exiting, releases the lock.
func LockAgainstDockerAndChromiumTests() (io.Closer, error) {
	lock := flock.New("../testbed", flock.SetFlag(os.O_RDONLY))
	return lock, lock.Lock()
}
