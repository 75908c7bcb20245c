package queue

import (
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEachNewCauseOfFailureIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	o := &owner{logger: slog.New(slog.NewTextHandler(&log, nil))}
	full, damaged := errors.New("full"), errors.New("damaged")
	for _, cause := range []error{errNotOwner, full, full, errNotOwner, full, damaged, damaged} {
		o.logFailureIfNew(cause)
	}
	if got := regexp.MustCompile(`error=.*`).FindAllString(log.String(), -1); !slices.Equal(got, []string{"error=full", "error=damaged"}) {
		t.Errorf("the log has %q", got)
	}
}
