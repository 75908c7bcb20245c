package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

var stdoutIsTerminal = isTerminal(os.Stdout)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// escapeControlCharacters escapes the characters that could move a terminal's cursor or reorder
// its text. It uses JSON's \uXXXX escapes, so single-line JSON remains valid and
// keeps its meaning.
func escapeControlCharacters(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// printJSON writes document as one line of JSON, without escaping HTML characters.
// If standard output is a terminal, control characters are escaped.
func printJSON(out io.Writer, document any) error {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(document); err != nil {
		return err
	}
	text := line.String()
	if stdoutIsTerminal {
		text = escapeControlCharacters(strings.TrimSuffix(text, "\n")) + "\n"
	}
	_, err := io.WriteString(out, text)
	return err
}

// table collects rows and prints them in aligned columns. An empty row ends a
// section, and the columns of the next section are aligned separately.
type table struct{ text strings.Builder }

func (t *table) addRow(cells ...any) {
	for i, cell := range cells {
		if i > 0 {
			t.text.WriteByte('\t')
		}
		t.text.WriteString(escapeControlCharacters(fmt.Sprint(cell)))
	}
	t.text.WriteByte('\n')
}

func (t *table) print() error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(out, t.text.String()); err != nil {
		return err
	}
	return out.Flush()
}

// orDash returns *value for a table cell, or "-" if value is nil.
func orDash[T any](value *T) any {
	if value == nil {
		return "-"
	}
	return *value
}

func bytesCell[T int | int64](n T) string { return humanize.IBytes(uint64(n)) }

func brokerIDsCell(ids []int) string {
	cells := make([]string, len(ids))
	for i, id := range ids {
		cells[i] = strconv.Itoa(id)
	}
	return strings.Join(cells, ",")
}
