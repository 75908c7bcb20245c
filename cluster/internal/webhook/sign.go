package webhook

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// These are the headers of Standard Webhooks, in Go's canonical form.
const (
	HeaderID        = "Webhook-Id"
	HeaderTimestamp = "Webhook-Timestamp"
	HeaderSignature = "Webhook-Signature"
)

const (
	secretPrefix             = "whsec_"
	minKeyBytes, maxKeyBytes = 24, 64
	newKeyBytes              = 32
	// secretOverlap is how long a secret goes on signing after it has been replaced.
	secretOverlap = 24 * time.Hour
	// Several replaced secrets can sign, because a rotation may be repeated after a lost reply,
	// while the endpoint still knows only the secret from before both.
	maxPreviousSecrets = 4
)

// NewSecret returns a random secret.
func NewSecret() string {
	key := make([]byte, newKeyBytes)
	rand.Read(key)
	return secretPrefix + base64.StdEncoding.EncodeToString(key)
}

// decodeSecret returns the key in a secret, or nil if the secret is not valid.
func decodeSecret(secret string) []byte {
	encoded, hasPrefix := strings.CutPrefix(secret, secretPrefix)
	key, err := base64.StdEncoding.DecodeString(encoded)
	if !hasPrefix || err != nil || len(key) < minKeyBytes || len(key) > maxKeyBytes {
		return nil
	}
	return key
}

func checkSecrets(p meta.Push) error {
	invalid := func(previous meta.PreviousSecret) bool { return decodeSecret(previous.Secret) == nil }
	if p.Secret != "" && decodeSecret(p.Secret) == nil || slices.ContainsFunc(p.PreviousSecrets, invalid) {
		return errInvalid("push.secret must be %s followed by %d to %d bytes in base64; leave it out to have the broker make one", secretPrefix, minKeyBytes, maxKeyBytes)
	}
	return nil
}

// replaceSecret makes secret the one that p signs with, and drops the previous secrets that have expired.
func replaceSecret(p *meta.Push, secret string, now time.Time) {
	var previous []meta.PreviousSecret
	if p.Secret != "" {
		previous = append(previous, meta.PreviousSecret{Secret: p.Secret, Expires: now.Add(secretOverlap).UnixMilli()})
	}
	previous = slices.DeleteFunc(append(previous, p.PreviousSecrets...), func(s meta.PreviousSecret) bool {
		return s.Secret == secret || s.Expires <= now.UnixMilli()
	})
	p.Secret, p.PreviousSecrets = secret, previous[:min(len(previous), maxPreviousSecrets)]
}

// Signer holds the keys of a queue's present and previous secrets.
type Signer []signingKey

type signingKey struct {
	key     []byte
	expires int64
}

// NewSigner returns the Signer for valid settings.
func NewSigner(p *meta.Push) Signer {
	keys := Signer{{decodeSecret(p.Secret), math.MaxInt64}}
	for _, previous := range p.PreviousSecrets {
		keys = append(keys, signingKey{decodeSecret(previous.Secret), previous.Expires})
	}
	return keys
}

// Sign returns the value of the signature header, which has one signature for each key that has not expired.
func (s Signer) Sign(id, timestamp string, body []byte, now time.Time) string {
	var signatures []string
	for _, k := range s {
		if k.expires > now.UnixMilli() {
			mac := hmac.New(sha256.New, k.key)
			mac.Write([]byte(id + "." + timestamp + "."))
			mac.Write(body)
			signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
		}
	}
	return strings.Join(signatures, " ")
}
