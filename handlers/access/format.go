package access

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	formatVersion = 1
	maxFileBytes  = 16 << 20
)

var nameForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$`)

// tokenFile is the JSON content of a token file.
type tokenFile struct {
	Version int          `json:"version"`
	Tokens  []tokenEntry `json:"tokens"`
}

type tokenEntry struct {
	Token
	SHA256 secretDigest `json:"sha256"`
}

func encodeTokenFile(entries []tokenEntry) ([]byte, error) {
	text, err := json.Marshal(tokenFile{formatVersion, entries}, jsontext.WithIndent("  "))
	if len(text) >= maxFileBytes {
		return nil, fmt.Errorf("a file of tokens is at most %d bytes", maxFileBytes)
	}
	return append(text, '\n'), err
}

func parseTokenFile(text []byte) ([]tokenEntry, error) {
	// The version is read first, because a file of a later version may have fields that this
	// build does not know.
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(text, &head); err != nil {
		return nil, describeDecodeError(err, text)
	}
	if head.Version != formatVersion {
		return nil, fmt.Errorf(`this build reads files with "version": %d, not %d`, formatVersion, head.Version)
	}
	var d tokenFile
	if err := json.Unmarshal(text, &d, json.RejectUnknownMembers(true)); err != nil {
		return nil, describeDecodeError(err, text)
	}
	if d.Tokens == nil {
		return nil, errors.New(`"tokens" is missing; for none, write "tokens": []`)
	}
	return d.Tokens, validateEntries(d.Tokens)
}

// describeDecodeError returns an error with the line and cause of a decoding error. It does not
// quote the faulty text, which might be a secret.
func describeDecodeError(err error, text []byte) error {
	offset, cause := int64(0), `the file must be a JSON object such as {"version": 1, "tokens": []}`
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset, cause = syntax.ByteOffset, fmt.Sprintf("not valid JSON: %v", syntax.Err)
	} else if mismatch, ok := errors.AsType[*json.SemanticError](err); ok && mismatch.JSONPointer != "" {
		offset, cause = mismatch.ByteOffset, fmt.Sprintf("%s has the wrong type", mismatch.JSONPointer)
		if errors.Is(err, json.ErrUnknownName) {
			cause = "unknown field; the file has version and tokens, and a token has name, allow and sha256"
			// The error comes from the UnmarshalText method of Grant or digest.
		} else if mismatch.Err != nil && mismatch.JSONKind == '"' {
			cause = mismatch.Err.Error()
		}
	}
	return fmt.Errorf("line %d: %s", 1+bytes.Count(text[:min(int(offset), len(text))], []byte{'\n'}), cause)
}

// validateEntries returns an error if an entry is incomplete, or if two entries have the same name or
// secret.
func validateEntries(entries []tokenEntry) error {
	names, digests := map[string]bool{}, map[secretDigest]string{}
	for i, e := range entries {
		if err := checkName(e.Name); err != nil {
			return fmt.Errorf("token %d: %w", i+1, err)
		}
		switch {
		case names[e.Name]:
			return fmt.Errorf("there is already a token named %q", e.Name)
		case e.SHA256 == secretDigest{} || e.SHA256 == digestOf(""):
			return fmt.Errorf("token %q needs the sha256 of a secret", e.Name)
		case digests[e.SHA256] != "":
			return fmt.Errorf("tokens %q and %q have the same secret", digests[e.SHA256], e.Name)
		case len(e.Allow) == 0:
			return fmt.Errorf("token %q allows nothing; give it a grant such as read:*", e.Name)
		}
		for _, g := range e.Allow {
			if g.rights == 0 {
				return fmt.Errorf("token %q has an empty grant", e.Name)
			}
		}
		names[e.Name], digests[e.SHA256] = true, e.Name
	}
	return nil
}

func checkName(name string) error {
	switch {
	case strings.Contains(name, secretPrefix):
		return errors.New("that is a token's secret, where its name belongs")
	case !nameForm.MatchString(name):
		return errors.New("a name is 1 to 200 of A-Z a-z 0-9 . _ -, starting with a letter or digit")
	}
	return nil
}
