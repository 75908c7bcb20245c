package group

import (
	"encoding/base64"
	"reflect"
	"slices"
	"testing"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

var (
	sampleRef   = Ref{Topic: "orders", TopicID: "id", Group: "billing"}
	sampleToken = ackToken{
		topicID: "id", member: "w", createRevision: 7, startRevision: 9, record: meta.Member{Session: 1 << 62, Turn: 3, Revision: 11},
		entries: []ackEntry{{partition: 2, from: 1 << 40, claim: meta.Claim{Member: "w", Number: 4, Offset: 1<<40 + 500, Epoch: 5, Resets: 1, Revision: 12}}},
	}
)

func TestTokenIsValidOnlyUnchangedAndInItsOwnGroup(t *testing.T) {
	s := newSigner("secret")
	text := s.sign(sampleRef, sampleToken)
	if got, err := s.verify(sampleRef, text); err != nil || !reflect.DeepEqual(got, sampleToken) {
		t.Fatalf("got %+v, %v", got, err)
	}
	refused := func(s ackSigner, ref Ref, text string, code apierr.Code) {
		t.Helper()
		if _, err := s.verify(ref, text); !apierr.Is(err, code) {
			t.Errorf("%q in %v: got %v, want %s", text, ref, err, code)
		}
	}
	refused(newSigner("another cluster's"), sampleRef, text, apierr.InvalidRequest)
	refused(s, Ref{"orders", "id", "audit"}, text, apierr.InvalidRequest)
	refused(s, Ref{"returns", "id", "billing"}, text, apierr.InvalidRequest)
	refused(s, Ref{"orders", "new id", "billing"}, text, apierr.TopicReplaced)
	for i := range text {
		changed := []byte(text)
		changed[i] ^= 1
		refused(s, sampleRef, string(changed), apierr.InvalidRequest)
		refused(s, sampleRef, text[:i], apierr.InvalidRequest)
	}
}

func TestOnlyATokenOfACompactedTopicHasTheSecondVersion(t *testing.T) {
	compacted := sampleToken
	compacted.entries = append(slices.Clone(sampleToken.entries), ackEntry{partition: 3, claim: meta.Claim{Member: "w", DeletesFrom: 9}})
	for version, want := range map[byte]ackToken{tokenVersion1: sampleToken, tokenVersion2: compacted} {
		raw := want.encode()
		if got, ok := decodeToken(raw); !ok || raw[0] != version || !reflect.DeepEqual(got, want) {
			t.Errorf("version %d came back as %+v in version %d", version, got, raw[0])
		}
	}
}

// FuzzToken also signs its input, to reach the parser behind the signature.
func FuzzToken(f *testing.F) {
	s := newSigner("secret")
	f.Add(sampleToken.encode())
	f.Add(ackToken{topicID: "id"}.encode())
	f.Fuzz(func(t *testing.T, raw []byte) {
		if _, err := s.verify(sampleRef, base64.RawURLEncoding.EncodeToString(raw)); err == nil {
			t.Fatal("an unsigned token opens")
		}
		verified, err := s.verify(sampleRef, base64.RawURLEncoding.EncodeToString(append(slices.Clip(raw), s.mac(sampleRef, raw)...)))
		if err != nil {
			return
		}
		if again, err := s.verify(sampleRef, s.sign(sampleRef, verified)); err != nil || !reflect.DeepEqual(again, verified) {
			t.Fatalf("%+v comes back as %+v, %v", verified, again, err)
		}
	})
}
