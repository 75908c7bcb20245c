package side

import (
	"context"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/proc"
)

type floorServer struct {
	serverProcesses
	addr     string
	push     PushTarget
	pushCall *HTTPConn // waits for the reply to StartPush
}

func startFloor(ctx context.Context, s Setup) (_ System, err error) {
	addrs, err := proc.FreeAddrs(1)
	if err != nil {
		return nil, err
	}
	f := &floorServer{addr: addrs[0], push: s.Push}
	defer f.killOnError(&err)
	server, err := f.start(ctx, filepath.Join(s.Dir, "floor.log"), s.Floor, f.addr, filepath.Join(s.Dir, "journal"))
	if err != nil {
		return nil, err
	}
	return f, server.PollUntilOK(func() error { _, err := f.CountStored(); return err })
}

func (f *floorServer) Producer() (Producer, error) { return dialHTTP(f.addr) }

func (f *floorServer) CountStored() (int64, error) {
	var reply strings.Builder
	if err := callOnNewConnection(f.addr, http.MethodGet, "/count", "", &reply); err != nil {
		return 0, err
	}
	return strconv.ParseInt(reply.String(), 10, 64)
}
