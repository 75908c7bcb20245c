package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/millrace-mq/millrace/openapi"
)

func saveFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPushFilesAreReadAsEditorsSaveThem(t *testing.T) {
	for name, save := range map[string]func(string) string{
		"plain":        func(text string) string { return text },
		"BOM and CRLF": func(text string) string { return "\uFEFF" + strings.ReplaceAll(text+"\n", "\n", " \r\n") },
		"UTF-16": func(text string) string {
			encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text + "\r\n")
			return encoded
		},
	} {
		got, err := pushFlags{
			SecretFile: new(saveFile(t, save("whsec_abc="))),
			Header:     []string{"@" + saveFile(t, save("authorization: Bearer a:b\n\nX-Empty:")), "X-List:a, b"},
		}.settings()
		want := &openapi.PushSettings{Secret: "whsec_abc=", Headers: map[string]string{"Authorization": "Bearer a:b", "X-Empty": "", "X-List": "a, b"}}
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	}
}

func TestABadPushFlagIsNamedWithoutItsSecret(t *testing.T) {
	for want, flags := range map[string]pushFlags{
		"header 2 is not of the form":   {Header: []string{"A: b", "Bearer marked:1"}},
		"line 3 is not of the form":     {Header: []string{"@" + saveFile(t, "A: b\n\nmarked")}},
		"line 1 has the same name":      {Header: []string{"A: marked", "@" + saveFile(t, "a: marked")}},
		"--push-header: open":           {Header: []string{"@missing"}},
		"file is empty":                 {SecretFile: new(saveFile(t, "\n"))},
		"is empty":                      {Header: []string{"@" + saveFile(t, "")}},
		"not the secret itself":         {SecretFile: new("whsec_marked")},
		"--push-secret-file: open miss": {SecretFile: new("missing")},
	} {
		if _, err := flags.settings(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "marked") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
