package cli

import (
	"fmt"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/millrace-mq/millrace/cmd/millrace/internal/feed"
)

// progressBar is an io.Writer that advances a progress bar by the number of bytes
// written to it.
type progressBar struct {
	bar *progressbar.ProgressBar // nil when no bar is shown
}

// newFileProgressBar returns a progress bar whose total is the combined size of the
// files. It returns an error for a missing file or a folder, so a wrong path is
// reported before any record is sent.
func newFileProgressBar(paths []string) (*progressBar, error) {
	var total int64
	sizeKnown, interactive := true, false
	for _, path := range paths {
		info, err := os.Stdin.Stat()
		if path != feed.StdinPath {
			info, err = os.Stat(path)
		}
		if err != nil {
			return nil, err
		}
		if info.IsDir() {
			return nil, fmt.Errorf("%s is a folder; name the files in it", path)
		}
		total += info.Size()
		sizeKnown = sizeKnown && info.Mode().IsRegular()
		interactive = interactive || (path == feed.StdinPath && isTerminal(os.Stdin))
	}
	if interactive || !isTerminal(os.Stderr) {
		return &progressBar{}, nil
	}
	if !sizeKnown || total == 0 {
		total = -1
	}
	return &progressBar{bar: newByteBar(total)}, nil
}

// newByteBar returns a progress bar that counts bytes. A total of -1 means that the
// total is unknown.
func newByteBar(total int64) *progressbar.ProgressBar {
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

func (p *progressBar) Write(data []byte) (int, error) {
	if p.bar != nil {
		_ = p.bar.Add(len(data)) // fails, harmlessly, if a file has grown past the total
	}
	return len(data), nil
}

// warn prints a warning on a line of its own. The next write draws the bar again.
func (p *progressBar) warn(text string) {
	if p.bar != nil {
		_ = p.bar.Clear() // a failure to draw must not fail the command
	}
	printToStderr("warning: %s", text)
}

// erase takes the bar off the screen.
func (p *progressBar) erase() {
	if p.bar != nil {
		_ = p.bar.Finish() // a failure to draw must not fail the command
	}
}
