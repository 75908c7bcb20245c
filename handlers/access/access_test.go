package access

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func token(t testing.TB, name string, grants ...string) Token {
	t.Helper()
	allow := make([]Grant, len(grants))
	for i, text := range grants {
		must(t, allow[i].UnmarshalText([]byte(text)))
	}
	return Token{name, allow}
}

func create(t *testing.T, file, name string, grants ...string) string {
	t.Helper()
	secret, err := Create(t.Context(), file, token(t, name, grants...))
	must(t, err)
	return secret
}

func FuzzGrantMatchesAsAShellPatternDoes(f *testing.F) {
	for _, pattern := range []string{"*", "logs", "logs-*", "*-eu", "a*a", "a*b*b", "*.*"} {
		for _, topic := range []string{"*", "a", "aa", "ab", "abb", "logs", "Logs-1", "logs-", "logs-eu", "xlogs-1", "a.b"} {
			f.Add("read:"+pattern, topic)
		}
	}
	f.Fuzz(func(t *testing.T, text, topic string) {
		var g Grant
		if g.UnmarshalText([]byte(text)) != nil || strings.Contains(topic, "/") {
			return
		}
		_, pattern, _ := strings.Cut(text, ":")
		if want, err := path.Match(pattern, topic); err != nil || g.matches(topic) != want {
			t.Errorf("%q on %q: got %t, want %t (%v)", text, topic, !want, want, err)
		}
		if g.matches("*") != (pattern == "*") {
			t.Errorf("%q is taken for all topics", text)
		}
	})
}

func TestABadGrantIsRefusedWithTheExpectedSyntax(t *testing.T) {
	for _, text := range []string{"", "read", "read:", ":x", "READ:x", "all:*", "read: x", "read:a/b", "read:a?", "read:**", "read:-a", "read:x\n", "read:" + strings.Repeat("a", 201)} {
		if err := new(Grant).UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), "give ") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

var (
	someHash = strings.Repeat("ab", 32)
	goodFile = `{"version":1,"tokens":[` + "\n" + `{"name":"a","allow":["read:*"],"sha256":"` + someHash + `"}]}`
)

func TestABadFileIsRefusedWithItsCauseAndNoSecret(t *testing.T) {
	const secret = secretPrefix + "MISPLACED"
	for _, c := range []struct{ old, new, want string }{
		{goodFile, "", "line 1: not valid JSON"},
		{goodFile, secret, "not valid JSON"},
		{goodFile, `"` + secret + `"`, "must be a JSON object"},
		{goodFile, `{"version":1}`, `"tokens" is missing`},
		{`"version":1`, `"version":2,"new":0`, `"version": 1, not 2`},
		{`"version":1`, `"version":1.0`, "/version has the wrong type"},
		{`]}`, `,]}`, "line 2: not valid JSON"},
		{`"name":"a"`, `"name":"a","name":"b"`, "duplicate"},
		{`"name"`, `"` + secret + `"`, "line 2: unknown field"},
		{`"a"`, `"` + secret + `"`, "secret, where its name belongs"},
		{`"a"`, `"a b"`, "token 1: a name is"},
		{`["read:*"]`, `"read:*"`, "line 2: /tokens/0/allow has the wrong type"},
		{`["read:*"]`, `[]`, "allows nothing"},
		{`["read:*"]`, `[null]`, "empty grant"},
		{`read:*`, `reed:*`, `line 2: "reed:*" is not a grant`},
		{`read:*`, secret, "secrets begin"},
		{someHash, secret, "never the secret"},
		{`"` + someHash + `"`, `null`, "needs the sha256"},
		{`}]}`, `},{"name":"b","allow":["admin:*"],"sha256":"` + someHash + `"}]}`, "same secret"},
	} {
		_, err := parseTokenFile([]byte(strings.Replace(goodFile, c.old, c.new, 1)))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v, want %s", c.new, err, c.want)
		}
	}
}

func FuzzFileReadsBackAsItWasParsed(f *testing.F) {
	f.Add([]byte(goodFile))
	f.Add([]byte(`{"version":1,"tokens":[]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		entries, err := parseTokenFile(text)
		if err != nil {
			return
		}
		text, err = encodeTokenFile(entries)
		must(t, err)
		if again, err := parseTokenFile(text); err != nil || !reflect.DeepEqual(again, entries) {
			t.Errorf("got %v, %v; want %v", again, err, entries)
		}
	})
}

func TestConcurrentChangesAreAllSavedInAPrivateFileWithoutSecrets(t *testing.T) {
	file := filepath.Join(t.TempDir(), "tokens.json")
	secrets, failures := make([]string, 16), make([]error, 16)
	var creators sync.WaitGroup
	for i := range secrets {
		wanted := token(t, fmt.Sprint("t", i), "read:*")
		creators.Go(func() { secrets[i], failures[i] = Create(t.Context(), file, wanted) })
	}
	creators.Wait()
	must(t, errors.Join(failures...))
	keyring, err := Open(file)
	must(t, err)
	text, err := os.ReadFile(file)
	must(t, err)
	for i, secret := range secrets {
		if key := keyring.Find(secret); key == nil || key.Name != fmt.Sprint("t", i) || strings.Contains(string(text), secret) {
			t.Errorf("secret %d gives %v in\n%s", i, key, text)
		}
	}
	info, err := os.Stat(file)
	must(t, err)
	if files, _ := os.ReadDir(filepath.Dir(file)); info.Mode() != 0o600 || len(files) != 1 {
		t.Errorf("got mode %v and the files %v", info.Mode(), files)
	}
}

func TestAChangeFollowsALinkAndLeavesABadFileAlone(t *testing.T) {
	file, link := filepath.Join(t.TempDir(), "tokens.json"), filepath.Join(t.TempDir(), "link")
	must(t, os.WriteFile(file, []byte("\uFEFF"+goodFile+"\r\n"), 0o644))
	must(t, os.Symlink(file, link))
	create(t, link, "b", "write:x")
	if tokens, err := List(file); err != nil || len(tokens) != 2 {
		t.Errorf("got %v, %v", tokens, err)
	}
	must(t, os.WriteFile(file, []byte("{"), 0o600))
	_, err := Create(t.Context(), file, token(t, "c", "read:*"))
	if text, _ := os.ReadFile(file); err == nil || string(text) != "{" {
		t.Errorf("got %v and the file %q", err, text)
	}
}

func TestReloadRevokesOnlyWhatWasRemovedOrChanged(t *testing.T) {
	file := filepath.Join(t.TempDir(), "tokens.json")
	kept, removed, narrowed := create(t, file, "kept", "read:*"), create(t, file, "removed", "read:*"), create(t, file, "narrowed", "admin:*")
	keyring, err := Open(file)
	must(t, err)
	keptKey, revoked := keyring.Find(kept), make(chan struct{})
	for _, secret := range []string{removed, narrowed} {
		keyring.Find(secret).OnRevoke(func() { revoked <- struct{}{} })
	}
	must(t, Revoke(t.Context(), file, "removed"))
	text, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(file, []byte(strings.Replace(string(text), "admin:*", "admin:x", 1)), 0o600))
	_, err = keyring.Reload()
	must(t, err)
	for range 2 {
		select {
		case <-revoked:
		case <-time.After(30 * time.Second):
			t.Fatal("a token was not revoked")
		}
	}
	must(t, os.Remove(file))
	if _, err := keyring.Reload(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("reloading no file: %v", err)
	}
	if keyring.Find(kept) != keptKey || keptKey.valid.Err() != nil || keyring.Find(removed) != nil || keyring.Find(narrowed).Allows(Admin, "y") {
		t.Error("the tokens are not those of the last good file")
	}
}

func BenchmarkCheck(b *testing.B) {
	file := filepath.Join(b.TempDir(), "tokens.json")
	secret, err := Create(b.Context(), file, token(b, "shipper", "read:orders", "write:logs-*"))
	must(b, err)
	keyring, err := Open(file)
	must(b, err)
	b.ReportAllocs()
	for b.Loop() {
		if !keyring.Find(secret).Allows(Write, "logs-eu") {
			b.Fatal("refused")
		}
	}
}
