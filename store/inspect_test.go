package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestInspectReportsWithoutChanging(t *testing.T) {
	root := t.TempDir()
	d := openOnDisk(t, root)
	l, err := d.Open(orders, Policy{})
	must(t, err)
	b := batchOf("", "a", "b")
	for range 3 {
		_, err := l.Append(b, 0, AnyOffset)
		must(t, err)
	}
	must(t, d.Close())
	file := filepath.Join(root, "orders-0", "00000000000000000000.log")
	data, err := os.ReadFile(file)
	must(t, err)
	data = append(flipped(len(b)+86)(data), "torn"...)
	copied := filepath.Join(t.TempDir(), "copy.log")
	must(t, errors.Join(os.WriteFile(file, data, 0o600), os.WriteFile(copied, data, 0o400)))

	size := int64(len(b))
	for path, file := range map[string]string{root: file, filepath.Dir(file): file, file: file, copied: copied} {
		var visited []Span // Each Span holds a batch's byte position and its base offset.
		findings, err := Inspect(path, func(_ string, position int64, b Batch) error {
			visited = append(visited, Span{position, b.BaseOffset()})
			return nil
		})
		must(t, err)
		equal(t, "difference in visits", cmp.Diff([]Span{{0, 0}, {2 * size, 4}}, visited), "")
		equal(t, "difference in findings", cmp.Diff([]Finding{
			{File: file, Position: size, Bytes: size, From: 2, To: 4, Cause: "the batch body's checksum does not match"},
			{File: file, Position: 3 * size, Bytes: 4, From: 6, To: 6, TornTail: true, Cause: "the batch is cut short"},
		}, findings), "")
		after, err := os.ReadFile(file)
		must(t, err)
		equal(t, "contents", string(after), string(data))
	}
	_, err = Inspect(root, func(string, int64, Batch) error { return os.ErrClosed })
	wantError(t, err, os.ErrClosed)
}

func TestInspectRefusesWhatIsNotALog(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "dpkg.log"), make([]byte, 200), 0o600))
	for name, message := range map[string]string{"": "is not a data folder", "dpkg.log": "is not a segment", "absent": "no such file"} {
		_, err := Inspect(filepath.Join(dir, name), nil)
		wantMessage(t, err, message)
	}
}
