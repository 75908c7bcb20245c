package access

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
)

// secretPrefix starts every secret, so that people and secret scanners can recognise one.
const secretPrefix = "millrace_token_"

// Token says what the holder of a secret may do.
type Token struct {
	// Name identifies the token to people. It is unique within a token file.
	Name  string  `json:"name"`
	Allow []Grant `json:"allow"`
}

// Allows reports whether the token has the right on the topic. Pass "*" as the topic to ask
// about all topics; only the pattern "*" matches it.
func (t *Token) Allows(right Right, topic string) bool {
	return slices.ContainsFunc(t.Allow, func(g Grant) bool { return g.rights&right != 0 && g.matches(topic) })
}

// AllowsSome reports whether the token has one of the rights on any topic.
func (t *Token) AllowsSome(rights Right) bool {
	return slices.ContainsFunc(t.Allow, func(g Grant) bool { return g.rights&rights != 0 })
}

// secretDigest is the SHA-256 hash of a secret. The token file holds it in hexadecimal.
type secretDigest [sha256.Size]byte

func digestOf(secret string) secretDigest {
	var buf [64]byte // Copying into this array avoids an allocation for a secret of the usual length.
	return sha256.Sum256(append(buf[:0], secret...))
}

func (d secretDigest) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

func (d *secretDigest) UnmarshalText(text []byte) error {
	decoded, err := hex.AppendDecode(nil, text)
	if err != nil || len(decoded) != len(d) {
		return errors.New("sha256 must be the 64 hexadecimal digits of a secret's hash, never the secret itself")
	}
	*d = secretDigest(decoded)
	return nil
}
