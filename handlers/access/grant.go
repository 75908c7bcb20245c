// Package access keeps the tokens that a broker accepts, and says what each
// allows. It knows no HTTP.
//
//   - A secret is shown once, when it is made. The file holds its SHA-256 only,
//     which is enough for a secret of 130 random bits.
//   - The file is replaced whole, so a reader never sees half of a change.
//   - A file with any fault is refused whole.
//   - No error quotes a secret, or a field that might hold one by mistake.
package access

import (
	"fmt"
	"regexp"
	"strings"
)

// Right is something that a token may do to a topic.
type Right uint8

// The rights. A grant gives several.
const (
	// See is knowing that the topic exists, and how it is set up.
	See Right = 1 << iota
	// Read is fetching its records, and looking at its groups.
	Read
	// Consume is taking part in its groups.
	Consume
	// Write is producing to it.
	Write
	// Admin is creating, changing and deleting it, and resetting and deleting its groups.
	Admin
)

var rightsOfLevel = map[string]Right{
	"read":    See | Read,
	"consume": See | Read | Consume,
	"write":   See | Write,
	"admin":   See | Read | Consume | Write | Admin,
}

// patternForm is that of a topic's name, with stars.
var patternForm = regexp.MustCompile(`^[A-Za-z0-9*][A-Za-z0-9._*-]{0,199}$`)

// Grant gives rights on the topics that match a pattern. Its text is a level
// and the pattern, as in "write:logs-*", where each star stands for any run of
// characters. The zero Grant gives nothing.
type Grant struct {
	text   string
	rights Right
	parts  []string // of the pattern, around its stars
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (g *Grant) UnmarshalText(text []byte) error {
	level, pattern, _ := strings.Cut(string(text), ":")
	rights, known := rightsOfLevel[level]
	switch {
	case strings.Contains(string(text), secretPrefix):
		return fmt.Errorf("a grant may not contain %q, with which secrets begin", secretPrefix)
	case !known || pattern == "":
		return fmt.Errorf("%.60q is not a grant: give read, consume, write or admin, a colon and a topic pattern, as in write:logs-*", text)
	case !patternForm.MatchString(pattern) || strings.Contains(pattern, "**"):
		return fmt.Errorf("%.60q is not a topic pattern: give up to 200 of A-Z a-z 0-9 . _ - and single stars, starting with a letter, digit or star", pattern)
	}
	*g = Grant{text: string(text), rights: rights, parts: strings.Split(pattern, "*")}
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (g Grant) MarshalText() ([]byte, error) { return []byte(g.text), nil }

func (g Grant) String() string { return g.text }

func (g Grant) matches(topic string) bool {
	rest, ok := strings.CutPrefix(topic, g.parts[0])
	last := len(g.parts) - 1
	if last == 0 {
		return ok && rest == ""
	}
	for i := 1; ok && i < last; i++ {
		_, rest, ok = strings.Cut(rest, g.parts[i])
	}
	return ok && strings.HasSuffix(rest, g.parts[last])
}
