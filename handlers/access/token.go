package access

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
)

// secretPrefix lets people and secret scanners tell what a secret is for.
const secretPrefix = "millrace_token_"

// Token is what the holder of a secret may do.
type Token struct {
	// Name is for people, and differs between a file's tokens.
	Name  string  `json:"name"`
	Allow []Grant `json:"allow"`
}

// Allows reports whether the token has the right on the topic. The topic "*"
// stands for all topics, since no pattern but "*" matches it.
func (t *Token) Allows(right Right, topic string) bool {
	return slices.ContainsFunc(t.Allow, func(g Grant) bool { return g.rights&right != 0 && g.matches(topic) })
}

// AllowsSome reports whether the token has one of the rights on any topic.
func (t *Token) AllowsSome(rights Right) bool {
	return slices.ContainsFunc(t.Allow, func(g Grant) bool { return g.rights&rights != 0 })
}

// digest is a secret's SHA-256, written in hexadecimal.
type digest [sha256.Size]byte

func digestOf(secret string) digest {
	var room [64]byte // keeps a secret of the usual length off the heap
	return sha256.Sum256(append(room[:0], secret...))
}

func (d digest) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

func (d *digest) UnmarshalText(text []byte) error {
	decoded, err := hex.AppendDecode(nil, text)
	if err != nil || len(decoded) != len(d) {
		return errors.New("sha256 must be the 64 hexadecimal digits of a secret's hash, never the secret itself")
	}
	*d = digest(decoded)
	return nil
}
