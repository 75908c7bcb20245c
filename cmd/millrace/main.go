// Millrace is a partitioned, replicated log that speaks JSON over HTTP. This
// one binary is the broker and its command line; run "millrace --help".
package main

import (
	"os"

	"github.com/millrace-mq/millrace/cmd/millrace/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}
