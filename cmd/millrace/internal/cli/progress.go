package cli

import (
	"fmt"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
)

// progress counts the bytes written to it, and shows them on a terminal.
type progress struct {
	bar *progressbar.ProgressBar // nil where nobody would see it
}

// newProgress adds the files' sizes up, and so finds a wrong name before
// anything is sent.
func newProgress(paths []string) (*progress, error) {
	var total int64
	measured, typed := true, false
	for _, path := range paths {
		info, err := os.Stdin.Stat()
		if path != stdinPath {
			info, err = os.Stat(path)
		}
		if err != nil {
			return nil, err
		}
		if info.IsDir() {
			return nil, fmt.Errorf("%s is a folder; name the files in it", path)
		}
		total += info.Size()
		measured = measured && info.Mode().IsRegular()
		typed = typed || (path == stdinPath && isTerminal(os.Stdin))
	}
	if typed || !isTerminal(os.Stderr) {
		return &progress{}, nil
	}
	if !measured || total == 0 {
		total = -1
	}
	return &progress{bar: newBar(total)}, nil
}

// newBar counts bytes up to total, which is -1 if it is unknown.
func newBar(total int64) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionShowBytes(true),
		progressbar.OptionShowCount(),
		progressbar.OptionShowTotalBytes(true),
		progressbar.OptionFullWidth(),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionClearOnFinish(),
	)
}

func (p *progress) Write(data []byte) (int, error) {
	if p.bar != nil {
		_ = p.bar.Add(len(data)) // a file that has grown overruns the bar, which does no harm
	}
	return len(data), nil
}

// erase takes the bar off the screen.
func (p *progress) erase() {
	if p.bar != nil {
		_ = p.bar.Finish() // the result does not depend on the terminal
	}
}
