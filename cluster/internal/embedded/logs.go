package embedded

import (
	"log/slog"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// newEtcdLogger returns a logger for etcd that forwards its errors to the broker's log. After
// muteLogs is called, it forwards only panics and fatal errors.
func newEtcdLogger(logger *slog.Logger) (_ *zap.Logger, muteLogs func()) {
	level := zap.NewAtomicLevelAt(zap.ErrorLevel)
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "msg", ConsoleSeparator: " "})
	core := zapcore.NewCore(encoder, zapcore.AddSync(logWriter{logger}), level)
	return zap.New(core), func() { level.SetLevel(zap.PanicLevel) }
}

type logWriter struct{ logger *slog.Logger }

func (w logWriter) Write(line []byte) (int, error) {
	switch text := strings.TrimSpace(string(line)); {
	case strings.HasPrefix(text, "failed to update storage version"):
		// A new etcd can log this harmless error before its first commit. It retries by itself.
	case strings.HasPrefix(text, "unexpected error during readonly txn") && strings.Contains(text, "context canceled"):
		// The caller gave up on a read, as the broker's loops do when it stops.
	default:
		w.logger.Error("embedded etcd failed", "error", text)
	}
	return len(line), nil
}
