package main_test

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

type clusterKey struct{}

// TestScripts runs testdata/*.txtar, which have these commands besides
// testscript's own:
//
//	broker start [FLAG...]  starts a broker on $WORK/broker1, and sets $MILLRACE_URL
//	broker stop             stops it cleanly
//	broker restart          stops it and starts it again
//	write FILE [N] TEXT...  writes each TEXT, with Go's escapes; a number N repeats the next TEXT N times
func TestScripts(t *testing.T) {
	binary := millraceBinary(t)
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(binary)+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Values[clusterKey{}] = &scriptBroker{binary: binary}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"broker": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Value(clusterKey{}).(*scriptBroker).command(ts, args[0], args[1:])
			},
			"write": write,
		},
	})
}

type scriptBroker struct {
	binary string
	*testbed.Broker
}

func (b *scriptBroker) command(ts *testscript.TestScript, verb string, flags []string) {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	defer cancel()
	switch verb {
	case "start":
		c, err := testbed.Start(ctx, testbed.Options{Millrace: b.binary, Dir: ts.MkAbs("."), Brokers: 1, Flags: flags})
		ts.Check(err)
		ts.Defer(func() { ts.Check(c.Close()) })
		b.Broker = c.Broker(1)
		ts.Setenv("MILLRACE_URL", b.URL)
	case "stop":
		ts.Check(b.Stop(ctx))
	case "restart":
		ts.Check(b.Stop(ctx))
		ts.Check(b.Start())
		ts.Check(b.AwaitReady(ctx, false))
	default:
		ts.Fatalf("unknown verb %q", verb)
	}
}

func write(ts *testscript.TestScript, _ bool, args []string) {
	var content strings.Builder
	times := 1
	for _, arg := range args[1:] {
		if n, err := strconv.Atoi(arg); err == nil {
			times = n
			continue
		}
		text, err := strconv.Unquote(`"` + strings.ReplaceAll(arg, `"`, `\"`) + `"`)
		ts.Check(err)
		content.WriteString(strings.Repeat(text, times))
		times = 1
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(content.String()), 0o600))
}
