// Package manual lets tests run the README and the pages under docs/ as a
// reader would.
package manual

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// blockOrHeading matches a whole fenced code block or the start of a heading.
// Matching blocks whole keeps a "# comment" in code from counting as a heading.
var blockOrHeading = regexp.MustCompile("(?ms)^```\\w*\n(.*?)^```$|^#+ ")

// SkipUnlessInstalled skips the test if any of the named programs is not on the PATH.
// With CI=true, it fails the test instead.
func SkipUnlessInstalled(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil && os.Getenv("CI") == "true" {
			t.Fatal(err)
		} else if err != nil {
			t.Skip(err)
		}
	}
}

// SkipIfShort skips the test under "go test -short". reason says what makes the
// test slow, as in "starts Chromium".
func SkipIfShort(t testing.TB, reason string) {
	t.Helper()
	if testing.Short() {
		t.Skip("skipped with -short, because it " + reason)
	}
}

// CodeBlocksUnder returns the code blocks between the given heading of a page and the next
// heading. It fails the test unless it finds exactly wantCount blocks.
func CodeBlocksUnder(t testing.TB, page, heading string, wantCount int) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(text), "# "+heading+"\n")
	for _, match := range blockOrHeading.FindAllStringSubmatch(section, -1) {
		if match[0][0] == '#' {
			break
		}
		blocks = append(blocks, match[1])
	}
	if len(blocks) != wantCount {
		t.Fatalf("%s has %d blocks under %q, want %d", page, len(blocks), heading, wantCount)
	}
	return blocks
}

// Shell runs code blocks from the docs with sh.
type Shell struct {
	// Dir is the working folder of the commands.
	Dir string
	// Env lists extra environment variables. Commands also inherit this process's
	// variables, except those that begin with MILLRACE_.
	Env []string
}

// Run runs a block as a shell script that stops at its first failing command, and
// returns the combined output. env adds environment variables for this call.
func (s Shell) Run(ctx context.Context, block string, env ...string) (output string, err error) {
	cmd := exec.CommandContext(ctx, "sh", "-ec", block)
	cmd.Dir = s.Dir
	for _, variable := range cmd.Environ() {
		if !strings.HasPrefix(variable, "MILLRACE_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(append(cmd.Env, s.Env...), env...)
	text, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", block, err, text)
	}
	return string(text), err
}

// CurlShell returns a Shell in which curl reaches the broker at url under the name
// localhost:8470, and fails on an HTTP error status. Commands from the docs can then run unchanged.
func CurlShell(t testing.TB, url string) Shell {
	t.Helper()
	home := t.TempDir()
	settings := fmt.Sprintf("connect-to = localhost:8470:%s\nnoproxy = *\nfail-with-body\nsilent\nshow-error\n", strings.TrimPrefix(url, "http://"))
	if err := os.WriteFile(filepath.Join(home, ".curlrc"), []byte(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	return Shell{Dir: home, Env: []string{"CURL_HOME=" + home}}
}

// CheckQuickStart runs the README's block of curl commands against the broker at
// url, which must have no topics. It fails the test unless the record that the
// commands produce is both received from the queue and fetched.
func CheckQuickStart(ctx context.Context, t testing.TB, readme, url string) {
	t.Helper()
	text, err := os.ReadFile(readme)
	block := regexp.MustCompile("(?s)```sh\n(curl .*?)```").FindSubmatch(text)
	if block == nil {
		t.Fatalf("%s has no sh block that starts with curl: %v", readme, err)
	}
	output, err := CurlShell(t, url).Run(ctx, string(block[1]))
	if want := `"key":"u7","value":{"amount":120}`; err != nil || !strings.Contains(output, want+`,"receipt":`) || !strings.Contains(output, want+"}") {
		t.Errorf("got %v and\n%s\nwant a leased and a fetched record with %s", err, output, want)
	}
}
