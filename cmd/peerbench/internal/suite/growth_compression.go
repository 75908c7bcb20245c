package suite

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/report"
	"github.com/millrace-mq/millrace/cmd/peerbench/internal/side"
)

var compressionMetrics = []metric{
	{"Size before", report.KB},
	{"Size compressed", report.KB},
	{"That size divided by what zstd makes of the lines", report.Ratio},
	{"Fetch before", report.PerSecond},
	{"Fetch compressed", report.PerSecond},
}

// benchCompression stores the lines of a log one a request, and measures their size and the rate of
// fetches before and after the topic is compressed.
func (s *Suite) benchCompression(ctx context.Context) error {
	lines, err := readLines(s.LogFile, s.applyScale(100_000))
	if err != nil {
		return fmt.Errorf("-log: %w", err)
	}
	reference, err := zstdSize(ctx, append(bytes.Join(lines, []byte{'\n'}), '\n'))
	if err != nil {
		return err
	}
	subject := fmt.Sprintf("Compression of %d lines of `%s`, written 1 a request", len(lines), filepath.Base(s.LogFile))
	return s.measureOneSize(subject, s.Rounds, compressionMetrics, func(build side.SystemName) (got roundMetrics, err error) {
		err = s.withNewBroker(ctx, build, func(b *side.Broker) error {
			if err := storeLines(b, lines); err != nil {
				return err
			}
			sizeBefore, rateBefore, err := s.measureSizeAndFetches(b)
			if err != nil {
				return err
			}
			if err := b.AlterTopic(`{"compression":"zstd"}`); err != nil {
				return err
			}
			if err := b.CompactUntil(func(p side.Partition) bool { return float64(p.SizeBytes) < sizeBefore }); err != nil {
				return err
			}
			size, rate, err := s.measureSizeAndFetches(b)
			got = roundMetrics{sizeBefore, size, size / float64(reference), rateBefore, rate}
			return errors.Join(err, checkStoredCount(int64(len(lines)), b.CountStored))
		})
		return got, err
	})
}

// readLines returns at most limit of a file's first lines that are not empty, as valid UTF-8.
func readLines(path string, limit int) ([][]byte, error) {
	text, err := os.ReadFile(path)
	lines := bytes.FieldsFunc(bytes.ToValidUTF8(text, []byte("?")), func(r rune) bool { return r == '\n' })
	if err == nil && len(lines) == 0 {
		err = fmt.Errorf("%s has no lines", path)
	}
	return lines[:min(limit, len(lines))], err
}

// zstdSize returns the size of text after the zstd command has compressed it at its default level.
// If that command is not installed, the Go library at its default level stands in for it.
func zstdSize(ctx context.Context, text []byte) (int, error) {
	command := exec.CommandContext(ctx, "zstd", "--stdout")
	command.Stdin = bytes.NewReader(text)
	compressed, err := command.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return len(zstd.EncodeTo(nil, text)), nil
	}
	return len(compressed), err
}

func storeLines(b *side.Broker, lines [][]byte) error {
	if err := b.CreateTopic(side.Topic, 1, 1); err != nil {
		return err
	}
	conns, err := dialPool(1, b.Dial) // One connection keeps the lines in order.
	if err != nil {
		return err
	}
	defer conns.close()
	for _, line := range lines {
		if err := conns[0].SendLine(line); err != nil {
			return err
		}
	}
	return nil
}

// measureSizeAndFetches returns the partition's size, and the rate at which several connections
// read all of it again and again.
func (s *Suite) measureSizeAndFetches(b *side.Broker) (sizeBytes, rate float64, err error) {
	if err := b.AwaitIdle(); err != nil {
		return 0, 0, err
	}
	p, err := b.FirstPartition()
	if err != nil {
		return 0, 0, err
	}
	conns, err := dialPool(readConnections, b.Dial)
	if err != nil {
		return 0, 0, err
	}
	defer conns.close()
	offsets := make([]int64, len(conns))
	rate, err = s.rateAfterWarmUp(conns, func(i int) (int, error) {
		next, err := conns[i].FetchNextOffset(offsets[i])
		records := int(next - offsets[i])
		offsets[i] = next % p.EndOffset
		return records, cmp.Or(err, checkNotEmpty(records))
	})
	return float64(p.SizeBytes), rate, err
}
