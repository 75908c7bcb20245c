package feed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/millrace-mq/millrace/openapi/client"
)

// StdinPath is the path that stands for standard input.
const StdinPath = "-"

// errMarksMatch ends the first reading of the files, once all marks have been checked.
var errMarksMatch = errors.New("the input matches the source's marks")

// SendFiles stores the records of the files, in order, and copies the bytes that it reads to
// progress. Its error names the file and the line that caused it, and says which records were stored.
func SendFiles(ctx context.Context, c *client.Client, o Options, paths []string, progress io.Writer) (Counts, error) {
	f := newFeed(c, o)
	if o.Source != "" {
		if err := f.prepareSource(ctx, paths); err != nil {
			return Counts{}, err
		}
	}
	err := f.readFiles(ctx, paths, progress, f.produceBatch)
	f.warnOfMissingFields(err == nil)
	return f.counts, err
}

// prepareSource reads the source's marks. If the inputs can be read twice, it also compares them
// with all the marks, so that nothing of a wrong file is stored. A pipe is compared as it is sent.
func (f *feed) prepareSource(ctx context.Context, paths []string) error {
	// An empty request creates the topic if the broker does that, and reports a wrong option.
	if _, err := f.client.ProduceNDJSON(ctx, f.opts.Topic, nil, f.opts.Values.ProduceOptions); err != nil {
		return err
	}
	topic, err := f.client.Topic(ctx, f.opts.Topic)
	if err != nil {
		return err
	}
	f.sequencer = newSequencer(f.opts, topic.Partitions)
	f.marks = &markChecker{client: f.client, topic: f.opts.Topic, source: f.opts.Source}
	if err := f.marks.load(ctx, 0, nil); err != nil || len(f.marks.unchecked) == 0 {
		return err
	}
	if slices.ContainsFunc(paths, canBeReadOnlyOnce) {
		// Nothing shows that such an input is the wrong one until it reaches a mark, which can take hours.
		f.opts.Warn(fmt.Sprintf("source %s has got as far as record %d, so the input must start with the same records as before; "+
			"records up to that number can be dropped before a difference is noticed", f.opts.Source, f.marks.highest))
		return nil
	}
	marks := *f.marks
	trial := &feed{opts: f.opts, sequencer: newSequencer(f.opts, topic.Partitions), marks: &marks}
	err = trial.readFiles(ctx, paths, io.Discard, func(_ context.Context, b *batch) error {
		if err := marks.checkBatch(b); err != nil || len(marks.unchecked) > 0 {
			return err
		}
		return errMarksMatch
	})
	if errors.Is(err, errMarksMatch) {
		return nil
	}
	return err
}

func canBeReadOnlyOnce(path string) bool {
	// /dev/stdin and the like share their position with the file that is already open on some systems.
	info, err := os.Stat(path)
	stdin, _ := os.Stdin.Stat() // SameFile is false if this fails
	return path == StdinPath || err != nil || !info.Mode().IsRegular() || os.SameFile(info, stdin)
}

func (f *feed) readFiles(ctx context.Context, paths []string, progress io.Writer, post postFunc) error {
	for i, path := range paths {
		if err := f.readFile(ctx, path, i == len(paths)-1, progress, post); err != nil {
			return err
		}
	}
	return nil
}

func (f *feed) readFile(ctx context.Context, path string, last bool, progress io.Writer, post postFunc) (err error) {
	file, name := os.Stdin, "standard input"
	if path != StdinPath {
		if file, err = os.Open(path); err != nil {
			return fmt.Errorf("%w (%v)", err, f.counts)
		}
		defer file.Close() //nolint:errcheck // a failed close cannot lose data that was only read
		name = path
	}
	info, err := file.Stat()
	mayBlock := err != nil || !info.Mode().IsRegular()
	return f.readInput(ctx, input{name: name, reader: io.TeeReader(file, progress), mayBlock: mayBlock, last: last}, post)
}
