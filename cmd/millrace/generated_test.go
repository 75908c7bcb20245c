package main_test

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
)

func TestAClientGeneratedFromTheDescriptionWorks(t *testing.T) {
	manual.SkipIfShort(t, "generates and compiles a client")
	t.Parallel()
	shell := newShell(t, "URL="+startBrokers(t, 1).Broker(1).URL, "GOWORK=off")
	must(t, os.CopyFS(shell.Dir, os.DirFS("testdata/generated")))
	_, err := shell.Run(within(t, 4*testTimeout), `
		go tool oapi-codegen -package main -generate types,client -o client.go "$URL/openapi.json"
		go build -o program .`)
	must(t, err)
	want := `created orders 9007199254740993
refused 409 topic_exists
produced 4 up to 3
produced 4 up to 3
fetched 0 (u7): {"b":90071992547409931,"a":250118340.10}
fetched 1 (no key): null
fetched 2 (no key): [0 255]
fetched 3 (no key): []
fetched 4 (no key): 1e400
fetched 5 (no key): "a line"
fetched 6 (no key): [1 2]
after the cursor 6 (no key): [1 2]
polled 0 (u7): {"b":90071992547409931,"a":250118340.10}
polled 1 (no key): null
acked 204
committed 2
created queue mail
received "first", attempt 1
extended 204
retried 204
received "first", attempt 2
received "second", attempt 1
rejected 204
redrove 1
received "second", attempt 1
acked 204
done 2 leased 0 dead 0
`
	if diff := cmp.Diff(want, runBlock(t, shell, `./program "$URL"`)); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}
