package cli

import (
	"log/slog"
	"os"

	"github.com/millrace-mq/millrace/store"
)

type logReplayCmd struct {
	Path string `arg:"" help:"The data folder of a stopped broker."`
}

func (c *logReplayCmd) Run() error {
	return store.ReplayJournal(c.Path, slog.New(slog.NewTextHandler(os.Stderr, nil)))
}
