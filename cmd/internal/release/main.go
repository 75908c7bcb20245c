// Command release builds the commit that is checked out for every supported
// system, and writes the archives and their checksums to a new folder.
//
//	go run ./cmd/internal/release [FOLDER]
//
// The output is reproducible: the same commit, tags and Go version always give the
// same bytes.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
)

var supported = []platform{{"linux", "amd64"}, {"linux", "arm64"}, {"darwin", "amd64"}, {"darwin", "arm64"}}

func main() {
	log.SetFlags(0)
	if err := buildRelease(os.Args[1:]); err != nil {
		log.Fatal("release: ", err)
	}
}

func buildRelease(args []string) error {
	r := release{repository: ".", out: "dist", targets: supported, flags: []string{"-trimpath"}}
	switch {
	case len(args) == 1 && args[0] != "" && args[0][0] != '-':
		r.out = args[0]
	case len(args) > 0:
		return fmt.Errorf("the one argument is the folder to write, by default %s", r.out)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	return r.buildAll(ctx)
}
