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
	sampleToken = token{
		topicID: "id", member: "w", founded: 7, charterRevision: 9, record: meta.Member{Session: 1 << 62, Turn: 3, Revision: 11},
		entries: []entry{{partition: 2, from: 1 << 40, claim: meta.Claim{Member: "w", Number: 4, Offset: 1<<40 + 500, Epoch: 5, Resets: 1, Revision: 12}}},
	}
)

func TestTokenOpensOnlyUnchangedAndInItsOwnGroup(t *testing.T) {
	s := newSealer("secret")
	text := s.seal(sampleRef, sampleToken)
	if got, err := s.open(sampleRef, text); err != nil || !reflect.DeepEqual(got, sampleToken) {
		t.Fatalf("got %+v, %v", got, err)
	}
	refused := func(s sealer, ref Ref, text string, code apierr.Code) {
		t.Helper()
		if _, err := s.open(ref, text); !apierr.Is(err, code) {
			t.Errorf("%q in %v: got %v, want %s", text, ref, err, code)
		}
	}
	refused(newSealer("another cluster's"), sampleRef, text, apierr.InvalidRequest)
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

// FuzzToken also signs its input, to reach the parser behind the signature.
func FuzzToken(f *testing.F) {
	s := newSealer("secret")
	f.Add(sampleToken.encode())
	f.Add(token{topicID: "id"}.encode())
	f.Fuzz(func(t *testing.T, raw []byte) {
		if _, err := s.open(sampleRef, base64.RawURLEncoding.EncodeToString(raw)); err == nil {
			t.Fatal("an unsigned token opens")
		}
		opened, err := s.open(sampleRef, base64.RawURLEncoding.EncodeToString(append(slices.Clip(raw), s.mac(sampleRef, raw)...)))
		if err != nil {
			return
		}
		if again, err := s.open(sampleRef, s.seal(sampleRef, opened)); err != nil || !reflect.DeepEqual(again, opened) {
			t.Fatalf("%+v comes back as %+v, %v", opened, again, err)
		}
	})
}
