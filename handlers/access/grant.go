// Package access stores the tokens that a broker accepts, and decides what each one allows. It
// does not depend on HTTP.
//
//   - A secret is shown only once, when it is created. The token file holds only
//     its SHA-256 hash. A slower hash is not needed, since a secret has 130 random bits.
//   - The file is replaced atomically, so a reader never sees a partial change.
//   - If any part of a file is invalid, none of its tokens is accepted.
//   - No error quotes a secret, or a field that might hold one by mistake.
package access

import (
	"fmt"
	"regexp"
	"strings"
)

// Right is something that a token may do to a topic.
type Right uint8

// These are the rights. One grant gives several of them.
const (
	// See allows seeing that the topic exists, and reading its settings.
	See Right = 1 << iota
	// Read allows fetching the topic's records and describing its groups.
	Read
	// Consume allows being a member of the topic's groups.
	Consume
	// Write allows producing to the topic.
	Write
	// Admin allows creating, changing and deleting the topic, and resetting and deleting its
	// groups.
	Admin
)

var rightsOfLevel = map[string]Right{
	"read":    See | Read,
	"consume": See | Read | Consume,
	"write":   See | Write,
	"admin":   See | Read | Consume | Write | Admin,
}

// patternForm matches a valid topic pattern, which is a topic name that may contain stars.
var patternForm = regexp.MustCompile(`^[A-Za-z0-9*][A-Za-z0-9._*-]{0,199}$`)

// Grant gives rights on the topics that match a pattern. Its text is a level
// and the pattern, as in "write:logs-*", where each star stands for any run of
// characters. The zero Grant gives nothing.
type Grant struct {
	text   string
	rights Right
	// parts is the pattern, split at its stars.
	parts []string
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
