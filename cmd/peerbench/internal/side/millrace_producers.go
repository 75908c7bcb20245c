package side

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// ProducerWithSource opens a connection that writes to Topic under a new source, and gives each
// record the next sequence.
func (b *Broker) ProducerWithSource() (Producer, error) {
	c, err := b.Dial()
	c.source = "enrich." + rand.Text()[:16] + ".0.0" // as long as the source of a pipeline
	return c, err
}

// MeasureBatchingProducer runs "millrace bench batching" against the broker, because this module
// does not import the Go client. It returns the rate in records a second. The command uses a
// topic of its own, and fails unless it reads back every record that was acknowledged.
func (c *Cluster) MeasureBatchingProducer(program string, goroutines int, window time.Duration) (float64, error) {
	command := exec.CommandContext(c.ctx, program, "bench", "batching", "--json", "--url", "http://"+c.addr,
		"--connections", fmt.Sprint(goroutines), "--duration", window.String(), "--records", "1000000000")
	var messages strings.Builder
	command.Stderr = &messages
	output, err := command.Output()
	if err != nil {
		return 0, fmt.Errorf("%w: %s", err, &messages)
	}
	var result struct {
		RecordsPerSecond float64 `json:"records_per_second"`
	}
	err = json.Unmarshal(output, &result)
	return result.RecordsPerSecond, err
}
