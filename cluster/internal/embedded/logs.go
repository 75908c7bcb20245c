package embedded

import (
	"log/slog"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// bridgeLogs returns a logger for etcd that passes its errors on to the
// broker's log, and a function that silences all but fatal ones.
func bridgeLogs(logger *slog.Logger) (_ *zap.Logger, mute func()) {
	level := zap.NewAtomicLevelAt(zap.ErrorLevel)
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "msg", ConsoleSeparator: " "})
	core := zapcore.NewCore(encoder, zapcore.AddSync(logWriter{logger}), level)
	return zap.New(core), func() { level.SetLevel(zap.PanicLevel) }
}

type logWriter struct{ logger *slog.Logger }

func (w logWriter) Write(line []byte) (int, error) {
	// A new etcd may try this before its first commit, and then simply tries again.
	if text := strings.TrimSpace(string(line)); !strings.HasPrefix(text, "failed to update storage version") {
		w.logger.Error("embedded etcd failed", "error", text)
	}
	return len(line), nil
}
