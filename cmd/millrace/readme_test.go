package main_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// needProgram skips a test that needs more than Go, except in CI.
func needProgram(t *testing.T, name string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
}

func TestTheReadmesCurlLinesWorkAsPasted(t *testing.T) {
	needProgram(t, "curl")
	readme, err := os.ReadFile("../../README.md")
	must(t, err)
	block := regexp.MustCompile("(?s)```sh\n(curl .*?)```").FindSubmatch(readme)
	if block == nil {
		t.Fatal("README.md has no sh block that starts with curl")
	}

	// curl's own settings lead the lines to this broker, and fail them on an error status.
	broker, home := startBrokers(t, 1).Broker(1), t.TempDir()
	settings := fmt.Sprintf("connect-to = localhost:8470:%s\nnoproxy = *\nfail-with-body\nsilent\nshow-error\n", strings.TrimPrefix(broker.URL, "http://"))
	must(t, os.WriteFile(filepath.Join(home, ".curlrc"), []byte(settings), 0o600))
	shell := exec.CommandContext(within(t, patience), "sh", "-ec", string(block[1]))
	shell.Env = append(os.Environ(), "CURL_HOME="+home)
	output, err := shell.CombinedOutput()
	if want := `"key":"u7","value":{"amount":120}`; err != nil || !strings.Contains(string(output), want) {
		t.Errorf("got %v and\n%s\nwant a record with %s", err, output, want)
	}
}
