// Command pipeworker copies one topic to another with client.Pipe, for tests that kill and
// pause it.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

func main() {
	urls, from, to, member := flag.String("urls", "", ""), flag.String("from", "", ""), flag.String("to", "", ""), flag.String("member", "", "")
	pauseAt := flag.Int("pause-at", 0, "stop the process with SIGSTOP while it handles its nth record")
	flag.Parse()
	api, err := client.New(client.Config{URLs: strings.Split(*urls, ",")})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	options := client.PipeOptions{
		ConsumeOptions: client.ConsumeOptions{Member: *member, SessionTimeout: 2 * time.Second},
		OnError:        func(err error) { log.Print(err) },
	}
	handled := 0
	err = api.Pipe(ctx, *from, "g", *to, options, func(_ context.Context, r openapi.Record) ([]openapi.NewRecord, error) {
		if handled++; handled == *pauseAt {
			resumed := make(chan os.Signal, 1)
			signal.Notify(resumed, syscall.SIGCONT)
			if err := syscall.Kill(os.Getpid(), syscall.SIGSTOP); err != nil {
				return nil, err
			}
			<-resumed
			log.Print("resumed")
		}
		// The header makes an output differ from one worker to the next.
		return []openapi.NewRecord{{Key: r.Key, Value: r.Value, Headers: map[string]string{"by": *member}}}, nil
	})
	if err != nil {
		log.Fatal(err)
	}
}
