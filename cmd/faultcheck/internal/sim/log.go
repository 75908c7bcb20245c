package sim

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/schedule"
)

// These are the messages that the simulation itself logs about a process.
const (
	exitedOnDiskFault = "the process exited because of a disk fault"
	crashed           = "the process ended by itself"
)

// sharedLog holds the log lines of all brokers, and the faults between them. Each line begins with
// the seconds since the start, which is how a history gives times too.
type sharedLog struct {
	began time.Time

	mu    sync.Mutex
	lines []byte
}

func newSharedLog() *sharedLog { return &sharedLog{began: time.Now()} }

func (l *sharedLog) add(source string, line []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = fmt.Appendf(l.lines, "%8.3f %s %s", time.Since(l.began).Seconds(), source, line)
}

func (l *sharedLog) note(action string, f schedule.Fault) { l.add(action, fmt.Appendln(nil, f)) }

func (l *sharedLog) contents() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.lines)
}

// crashes returns the lines that report the unexpected end of a process, or a panic that net/http
// recovered from.
func (l *sharedLog) crashes() (found []string) {
	for line := range bytes.Lines(l.contents()) {
		if bytes.Contains(line, []byte(crashed)) || bytes.Contains(line, []byte("http: panic serving")) {
			found = append(found, string(bytes.TrimSpace(line)))
		}
	}
	return found
}

// loggerFor returns the logger of one process, which logs nothing once killed is set.
func (l *sharedLog) loggerFor(broker int, killed *atomic.Bool) *slog.Logger {
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	out := processOutput{l, fmt.Sprint("broker", broker), killed}
	return slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: withoutTime}))
}

// processOutput is the io.Writer to which one process logs.
type processOutput struct {
	log    *sharedLog
	source string
	killed *atomic.Bool
}

func (o processOutput) Write(line []byte) (int, error) {
	if !o.killed.Load() {
		o.log.add(o.source, line)
	}
	return len(line), nil
}
