package side

import (
	"context"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/proc"
)

type floor struct {
	servers
	addr string
}

func startFloor(ctx context.Context, s Setup) (_ System, err error) {
	addrs, err := proc.FreeAddrs(1)
	if err != nil {
		return nil, err
	}
	f := &floor{addr: addrs[0]}
	defer f.killOnError(&err)
	server, err := f.start(ctx, filepath.Join(s.Dir, "floor.log"), s.Floor, f.addr, filepath.Join(s.Dir, "journal"))
	if err != nil {
		return nil, err
	}
	return f, server.Await(func() error { _, err := f.Count(); return err })
}

func (f *floor) Producer() (Producer, error) { return dialHTTP(f.addr) }

func (f *floor) Count() (int64, error) {
	var reply strings.Builder
	if err := callOnce(f.addr, http.MethodGet, "/count", "", &reply); err != nil {
		return 0, err
	}
	return strconv.ParseInt(reply.String(), 10, 64)
}
