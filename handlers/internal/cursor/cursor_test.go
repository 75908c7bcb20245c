package cursor

import (
	"encoding/base64"
	"encoding/binary"
	"net/url"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

var orders = cluster.Topic{Name: "orders", ID: "first", Partitions: 1024}

func cursorAt(first int, offsets ...int64) Cursor {
	c := Cursor{Window: store.AllTime}
	for i, offset := range offsets {
		c.Positions = append(c.Positions, cluster.Position{Partition: first + i, Offset: offset})
	}
	return c
}

func token(c Cursor) string { return string(NewCodec(orders).Append(nil, c)) }

func TestCursorMakesTheRoundTrip(t *testing.T) {
	windowed := cursorAt(0, 5, 1<<62, 0)
	windowed.Turn, windowed.Window = 2, store.Window{Since: -5, Until: 1798200000000}
	for _, want := range []Cursor{cursorAt(0, 0), cursorAt(1023, 41), cursorAt(0, cluster.Earliest, 9), windowed} {
		got, err := NewCodec(orders).Parse(token(want))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%v\n%s", err, diff)
		}
	}
}

func TestCursorWithManyPartitionsAndLargeOffsetsFitsInAURL(t *testing.T) {
	offsets := make([]int64, orders.Partitions)
	for i := range offsets {
		offsets[i] = 5_000_000_000 + int64(i%2)*100_000_000
	}
	if got := token(cursorAt(0, offsets...)); len(got) > 6000 || url.QueryEscape(got) != got {
		t.Errorf("%d characters: %s", len(got), got)
	}
}

func TestCursorIsBoundToItsTopic(t *testing.T) {
	for want, topic := range map[apierr.Code]cluster.Topic{
		apierr.TopicReplaced:  {Name: "orders", ID: "second", Partitions: 1},
		apierr.InvalidRequest: {Name: "logs", ID: "third", Partitions: 3},
	} {
		if _, err := NewCodec(topic).Parse(token(cursorAt(0, 1, 2, 3))); !apierr.Is(err, want) {
			t.Errorf("%v: got %v, want %s", topic, err, want)
		}
	}
}

func TestCursorThatIsCutOrAlteredIsRefused(t *testing.T) {
	whole := token(cursorAt(0, 41, 9, 300))
	for i := range len(whole) - 1 {
		for _, damaged := range []string{whole[:i], whole[:i] + "_" + whole[i+1:]} {
			if _, err := NewCodec(orders).Parse(damaged); damaged != whole && !apierr.Is(err, apierr.InvalidRequest) {
				t.Errorf("%q: %v", damaged, err)
			}
		}
	}
}

// FuzzParse appends a valid checksum to its input, so that the code after the checksum test is
// fuzzed too.
func FuzzParse(f *testing.F) {
	f.Add([]byte{0, 0, 0, 0, 82, 63}, false)
	f.Add([]byte{0, 0, 0, 0, 82, 2}, true)
	f.Fuzz(func(t *testing.T, varints []byte, compact bool) {
		topic := orders
		topic.Compact = compact
		codec := NewCodec(topic)
		version, _ := codec.version()
		raw := append(binary.BigEndian.AppendUint64([]byte{version}, codec.idHash), varints...)
		c, err := codec.Parse(base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(raw, codec.checksum(raw))))
		if err != nil {
			return
		}
		for _, p := range c.Positions {
			if p.Partition < 0 || p.Partition >= orders.Partitions || p.Offset < cluster.Earliest {
				t.Fatalf("accepted %+v", p)
			}
		}
		if again, err := codec.Parse(string(codec.Append(nil, c))); err != nil || !cmp.Equal(c, again) {
			t.Fatalf("%+v came back as %+v and %v", c, again, err)
		}
	})
}

func TestCursorOfACompactedTopicKeepsWhatTheReaderKnowsOfDeletes(t *testing.T) {
	table := orders
	table.Compact = true
	want := cursorAt(1022, 5, cluster.Earliest)
	want.Positions[0].DeletesFrom = 1 << 40
	text := string(NewCodec(table).Append(nil, want))
	if got, err := NewCodec(table).Parse(text); err != nil || !cmp.Equal(want, got) {
		t.Errorf("got %+v and %v", got, err)
	}
	if _, err := NewCodec(table).Parse(token(cursorAt(0, 5, 9))); !apierr.Is(err, apierr.InvalidRequest) {
		t.Errorf("a token of the other version gets %v", err)
	}
}
