package group

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"hash"
	"slices"
	"strings"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// Version 2 adds each claim's DeletesFrom. Only a token that needs it has that version, so the brokers
	// of the first release can read the tokens of every topic that they know.
	tokenVersion1, tokenVersion2 = 1, 2
	macBytes                     = 16
	// An encoded ack token has headNumbers integers in its header, and entryNumbers for each
	// partition. Version 2 has one more for each partition.
	headNumbers, entryNumbers = 5, 7
)

// ackToken is the decoded form of an ack, which commits the records of one reply. It holds the
// values to write to etcd and the revisions to compare, so that a commit needs no read first.
//
// Clients receive it as unpadded URL base64 of these bytes:
//
//	version  1 byte
//	names    the topic's id and the member, each closed by "/"
//	varints  the head's numbers, then each entry's
//	MAC      16 bytes of HMAC-SHA-256 over the topic's name, the group and the above
type ackToken struct {
	topicID, member               string
	createRevision, startRevision int64
	record                        meta.Member
	entries                       []ackEntry
}

// ackEntry is one partition's part of a token. The reply delivered the offsets in [from,
// claim.Offset).
type ackEntry struct {
	partition int
	from      int64
	claim     meta.Claim
}

func (t ackToken) encode() []byte {
	numbers := []int64{t.createRevision, t.startRevision, t.record.Session, int64(t.record.Turn), t.record.Revision}
	version := byte(tokenVersion1)
	if slices.ContainsFunc(t.entries, func(e ackEntry) bool { return e.claim.DeletesFrom != 0 }) {
		version = tokenVersion2
	}
	for _, e := range t.entries {
		numbers = append(numbers, int64(e.partition), e.from, e.claim.Offset-e.from, int64(e.claim.Epoch), e.claim.Number, e.claim.Resets, e.claim.Revision)
		if version == tokenVersion2 {
			numbers = append(numbers, e.claim.DeletesFrom)
		}
	}
	raw := append([]byte{version}, t.topicID+"/"+t.member+"/"...)
	for _, n := range numbers {
		raw = binary.AppendVarint(raw, n)
	}
	return raw
}

func decodeToken(raw []byte) (t ackToken, ok bool) {
	if len(raw) == 0 || raw[0] != tokenVersion1 && raw[0] != tokenVersion2 {
		return t, false
	}
	perEntry := entryNumbers
	if raw[0] == tokenVersion2 {
		perEntry++
	}
	parts := strings.SplitN(string(raw[1:]), "/", 3)
	if len(parts) != 3 {
		return t, false
	}
	n, ok := varints([]byte(parts[2]))
	if !ok || len(n) < headNumbers || (len(n)-headNumbers)%perEntry != 0 {
		return t, false
	}
	t = ackToken{
		topicID: parts[0], member: parts[1], createRevision: n[0], startRevision: n[1],
		record: meta.Member{Session: n[2], Turn: int(n[3]), Revision: n[4]},
	}
	for n = n[headNumbers:]; len(n) > 0; n = n[perEntry:] {
		claim := meta.Claim{Member: t.member, Offset: n[1] + n[2], Epoch: int32(n[3]), Number: n[4], Resets: n[5], Revision: n[6]}
		if perEntry > entryNumbers {
			claim.DeletesFrom = n[entryNumbers]
		}
		t.entries = append(t.entries, ackEntry{partition: int(n[0]), from: n[1], claim: claim})
	}
	return t, true
}

func varints(raw []byte) (numbers []int64, ok bool) {
	for len(raw) > 0 {
		n, size := binary.Varint(raw)
		if size <= 0 {
			return nil, false
		}
		numbers, raw = append(numbers, n), raw[size:]
	}
	return numbers, true
}

// ackSigner signs and verifies tokens. It reuses its HMAC states, because preparing one costs more than
// signing a token.
type ackSigner struct{ macs *sync.Pool }

func newSigner(secret string) ackSigner {
	derive := hmac.New(sha256.New, []byte(secret))
	derive.Write([]byte("group tokens"))
	key := derive.Sum(nil)
	return ackSigner{&sync.Pool{New: func() any { return hmac.New(sha256.New, key) }}}
}

func (s ackSigner) mac(ref Ref, raw []byte) []byte {
	mac := s.macs.Get().(hash.Hash)
	defer s.macs.Put(mac)
	mac.Reset()
	mac.Write([]byte(ref.Topic + "/" + ref.Group + "/"))
	mac.Write(raw)
	return mac.Sum(nil)[:macBytes]
}

func (s ackSigner) sign(ref Ref, t ackToken) string {
	raw := t.encode()
	return base64.RawURLEncoding.EncodeToString(append(raw, s.mac(ref, raw)...))
}

// verify checks that text is a token that was issued for this group, and decodes it.
func (s ackSigner) verify(ref Ref, text string) (ackToken, error) {
	raw, err := base64.RawURLEncoding.Strict().DecodeString(text)
	body := len(raw) - macBytes
	if err != nil || body < 0 || !hmac.Equal(raw[body:], s.mac(ref, raw[:body])) {
		return ackToken{}, apierr.New(apierr.InvalidRequest,
			"ack is cut short, altered, older than an import of the metadata, or not from group %q of topic %q; pass it on exactly as a poll gave it out", ref.Group, ref.Topic)
	}
	switch t, ok := decodeToken(raw[:body]); {
	case !ok:
		return ackToken{}, apierr.New(apierr.InvalidRequest, "ack comes from a broker of another version; poll without it")
	case t.topicID != ref.TopicID:
		return ackToken{}, apierr.New(apierr.TopicReplaced, "topic %q was deleted and made anew since this ack was given out; poll without it", ref.Topic)
	default:
		return t, nil
	}
}

// verifyForMember is like verify, but also checks that the token was issued to the member.
func (s ackSigner) verifyForMember(ref Ref, member, text string) (ackToken, error) {
	t, err := s.verify(ref, text)
	if err == nil && t.member != member {
		err = apierr.New(apierr.InvalidRequest, "ack was given out to member %q, not %q", t.member, member)
	}
	return t, err
}
