package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/millrace-mq/millrace/cmd/millrace/internal/bench"
)

const (
	maxBenchDuration = time.Hour
	// maxBenchBytes limits the total size of the record values in all requests that
	// are in flight at once.
	maxBenchBytes = 1 << 30
)

type benchCmd struct {
	Mode bench.Mode `arg:"" enum:"produce,batching,fetch,group,end-to-end" help:"What to measure: produce, batching, fetch, group or end-to-end."`

	Duration     positiveDuration `default:"10s" help:"Longest time to measure for; at most 1h."`
	Records      positiveInt      `default:"5000000" help:"Most records to write."`
	Rate         positiveInt      `placeholder:"N" help:"Records a second, which makes latency count stalls. Default: as many as possible; 1000 under end-to-end."`
	Connections  positiveInt      `placeholder:"N" help:"Requests in flight at once, members of the group, or goroutines under batching. Default: 8; 1000 under batching."`
	BatchRecords positiveInt      `placeholder:"N" help:"Records in a request. Default: 1000; 1 under end-to-end."`
	ValueBytes   positiveByteSize `default:"100" help:"Size of each value, as JSON."`
	Partitions   positiveInt      `placeholder:"N" help:"Partitions of the topic. Default: 1; one for each member under group."`
	Replicas     *int             `placeholder:"N" help:"Copies kept of each partition. Default: the cluster's."`
	clientFlags
}

func (c *benchCmd) benchConfig() bench.Config {
	rate, batch, partitions := positiveInt(0), positiveInt(1000), positiveInt(1)
	connections := cmp.Or(c.Connections, 8)
	switch c.Mode {
	case bench.Batching:
		connections, batch = cmp.Or(c.Connections, 1000), 1
	case bench.EndToEnd:
		rate, batch = 1000, 1
	case bench.Group:
		partitions = connections
	}
	return bench.Config{
		Mode:         c.Mode,
		Duration:     time.Duration(c.Duration),
		Records:      int64(c.Records),
		Rate:         int(cmp.Or(c.Rate, rate)),
		Connections:  int(connections),
		BatchRecords: int(cmp.Or(c.BatchRecords, batch)),
		ValueBytes:   int(c.ValueBytes),
		Partitions:   int(cmp.Or(c.Partitions, partitions)),
		Replicas:     c.Replicas,
	}
}

// Validate rejects invalid flags. The command-line parser, kong, calls it before Run.
func (c *benchCmd) Validate() error {
	switch b := c.benchConfig(); {
	case b.Duration > maxBenchDuration:
		return errors.New("--duration is at most 1h")
	case b.Connections > maxConnections:
		return fmt.Errorf("--connections is at most %d", maxConnections)
	case b.Mode == bench.Batching && b.BatchRecords != 1:
		return errors.New("under batching, each call has one record, so --batch-records does not apply")
	case b.ValueBytes < bench.MinValueBytes:
		return fmt.Errorf("--value-bytes is at least %d", bench.MinValueBytes)
	case b.ValueBytes > maxBenchBytes/b.Connections/b.BatchRecords:
		return fmt.Errorf("--connections × --batch-records × --value-bytes is at most %s", bytesCell(maxBenchBytes))
	}
	return nil
}

func (c *benchCmd) Run(ctx context.Context) error {
	run := bench.New(c.client, c.benchConfig())
	erase := showStatusLine(run.StatusLine)
	r, err := run.Run(ctx)
	erase()
	if err != nil {
		return err
	}
	if r.Unsent > 0 {
		printToStderr("warning: the run fell behind --rate; %d requests were never sent, and count with the time that they had waited", r.Unsent)
	}
	return c.printJSONOrTable(r, func(t *table) { t.addBenchResult(r) })
}

func (t *table) addBenchResult(r bench.Result) {
	t.addRow("MODE", "PARTITIONS", "REPLICAS", "CONNECTIONS", "BATCH", "VALUE")
	t.addRow(r.Mode, r.Partitions, r.Replicas, r.Connections, r.BatchRecords, bytesCell(r.ValueBytes))
	t.addRow()
	t.addRow("RECORDS/S", "RECORDS", "SECONDS", "WRITTEN", "READ BACK")
	t.addRow(humanize.Comma(int64(r.RecordsPerSecond)), humanize.Comma(r.Records), fmt.Sprintf("%.2f", r.Seconds),
		humanize.Comma(r.Written), humanize.Comma(r.ReadBack))
	t.addRow()
	from := "send (--rate counts stalls)"
	if r.Rate > 0 {
		from = fmt.Sprintf("due time at %s records/s", humanize.Comma(int64(r.Rate)))
	}
	ms := func(figure float64) string { return fmt.Sprintf("%.2f ms", figure) }
	t.addRow("P50", "P90", "P99", "P99.9", "MAX", "TIMED FROM")
	t.addRow(ms(r.Latency.P50), ms(r.Latency.P90), ms(r.Latency.P99), ms(r.Latency.P999), ms(r.Latency.Max), from)
}

// showStatusLine redraws the result of line on standard error every 200 ms, until
// erase is called. It does nothing if standard error is not a terminal.
func showStatusLine(line func() string) (erase func()) {
	if !isTerminal(os.Stderr) {
		return func() {}
	}
	const clearLine = "\r\x1b[K"
	stop := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for {
			select {
			case <-time.After(200 * time.Millisecond):
				fmt.Fprint(os.Stderr, clearLine, line())
			case <-stop:
				fmt.Fprint(os.Stderr, clearLine)
				return
			}
		}
	})
	return func() { close(stop); drawing.Wait() }
}
