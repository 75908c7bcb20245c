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

// blockOrHeading takes a block whole, since comments in code look like headings.
var blockOrHeading = regexp.MustCompile("(?ms)^```\\w*\n(.*?)^```$|^#+ ")

// NeedPrograms skips a test that needs more than Go, except in CI.
func NeedPrograms(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil && os.Getenv("CI") == "true" {
			t.Fatal(err)
		} else if err != nil {
			t.Skip(err)
		}
	}
}

// Blocks returns the code blocks between a page's heading and the next, and
// fails the test unless there are so many.
func Blocks(t testing.TB, page, heading string, count int) (blocks []string) {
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
	if len(blocks) != count {
		t.Fatalf("%s has %d blocks under %q, want %d", page, len(blocks), heading, count)
	}
	return blocks
}

// Shell is a reader's terminal.
type Shell struct {
	// Dir is its working folder.
	Dir string
	// Env is added to this process's variables, less the MILLRACE_ ones.
	Env []string
}

// Run runs a block up to its first failing command, with further variables.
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

// CheckFirstScreen runs the README's curl lines against the empty broker at url.
func CheckFirstScreen(ctx context.Context, t testing.TB, readme, url string) {
	t.Helper()
	// curl's own settings lead the lines to this broker, and fail them on an error status.
	home := t.TempDir()
	settings := fmt.Sprintf("connect-to = localhost:8470:%s\nnoproxy = *\nfail-with-body\nsilent\nshow-error\n", strings.TrimPrefix(url, "http://"))
	if err := os.WriteFile(filepath.Join(home, ".curlrc"), []byte(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(readme)
	block := regexp.MustCompile("(?s)```sh\n(curl .*?)```").FindSubmatch(text)
	if block == nil {
		t.Fatalf("%s has no sh block that starts with curl: %v", readme, err)
	}
	output, err := Shell{Dir: home}.Run(ctx, string(block[1]), "CURL_HOME="+home)
	if want := `"key":"u7","value":{"amount":120}`; err != nil || !strings.Contains(output, want) {
		t.Errorf("got %v and\n%s\nwant a record with %s", err, output, want)
	}
}
