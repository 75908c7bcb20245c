package cli

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAClusterKeyIsTheSameHoweverItsFileWasSaved(t *testing.T) {
	for name, content := range map[string]string{
		"no last newline": "KEY",
		"CRLF":            "KEY\r\n",
		"byte order mark": "\uFEFFKEY\r\n",
		"UTF-16":          "\xFF\xFEK\x00E\x00Y\x00\r\x00\n\x00",
	} {
		path := filepath.Join(t.TempDir(), "cluster.key")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if key, err := readClusterKey(path); key != "KEY" || err != nil {
			t.Errorf("%s: got %q, %v", name, key, err)
		}
	}
}
