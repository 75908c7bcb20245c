package webhook

import (
	"encoding/json"
	"net/url"
	"strings"
	"unicode"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi"
)

const (
	// errorTextBytes is how much of an endpoint's reply becomes part of an error.
	errorTextBytes = 512
	// fragmentBytes is the length from which a part of a secret is hidden too. An endpoint may echo
	// only the token of "Bearer token", cut a secret short, or escape some of its characters.
	fragmentBytes = 8
	// ErrorInputBytes is how much of a text ErrorText needs in order to recognize a secret at the end of its result.
	ErrorInputBytes = errorTextBytes + fragmentBytes
)

// Redactor hides a queue's secrets in text that comes from its endpoint. It lists each secret in
// the forms in which an endpoint may echo it.
type Redactor []string

// NewRedactor returns the Redactor for a queue's settings.
func NewRedactor(p *meta.Push) (r Redactor) {
	password, _ := p.ParsedURL().User.Password()
	secrets := []string{p.Secret, password, basicCredentials(p)}
	for _, previous := range p.PreviousSecrets {
		secrets = append(secrets, previous.Secret)
	}
	for _, value := range p.Headers {
		// The last word of a value such as "Bearer token" may be shorter than fragmentBytes.
		secrets = append(secrets, value, value[strings.LastIndexByte(value, ' ')+1:])
	}
	for _, secret := range secrets {
		if secret != "" {
			quoted, _ := json.Marshal(secret) // Encoding a string cannot fail.
			r = append(r, secret, string(quoted[1:len(quoted)-1]), url.QueryEscape(secret))
		}
	}
	return r
}

// ErrorText returns the start of text as one line of valid UTF-8, with openapi.Redacted in place of secrets.
func (r Redactor) ErrorText(text string) string {
	var kept strings.Builder
	hiddenUntil := -1
	for i := range min(len(text), errorTextBytes) {
		if length := r.secretAtStart(text[i:]); length > 0 {
			if i > hiddenUntil {
				kept.WriteString(openapi.Redacted)
			}
			hiddenUntil = max(hiddenUntil, i+length)
		}
		if i >= hiddenUntil {
			kept.WriteByte(text[i])
		}
	}
	valid := strings.ToValidUTF8(kept.String()[:min(kept.Len(), errorTextBytes)], "?")
	return strings.Join(strings.FieldsFunc(valid, func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) }), " ")
}

// secretAtStart returns how many bytes at the start of text are a secret or a fragment of one.
func (r Redactor) secretAtStart(text string) (length int) {
	for _, secret := range r {
		if len(text) >= fragmentBytes && strings.Contains(secret, text[:fragmentBytes]) {
			return fragmentBytes
		}
		if strings.HasPrefix(text, secret) {
			length = max(length, len(secret))
		}
	}
	return length
}
