package cli

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi"
)

// parseServe parses the serve command with the given flags, and with a config file
// whose content is settings.
func parseServe(t *testing.T, settings string, flags ...string) (serveCmd, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "millrace.json")
	if err := os.WriteFile(path, []byte(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("MILLRACE_CONFIG", path)
	var c rootCmd
	_, err := newParser(&c).Parse(append([]string{"serve"}, flags...))
	return c.Serve, err
}

func TestFlagsOverrideVariablesWhichOverrideTheConfigFile(t *testing.T) {
	t.Setenv("MILLRACE_ID", "2")
	t.Setenv("MILLRACE_RACK", "variable")
	s, err := parseServe(t, `{"id": 1, "rack": "file", "data": "file", "listen": null}`, "--id", "3")
	if err != nil || s.ID != 3 || s.Rack != "variable" || s.Data != "file" || s.Listen != "127.0.0.1:8470" {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestTheFileTakesEveryKindOfSetting(t *testing.T) {
	s, err := parseServe(t, "\uFEFF{\r\n"+`"etcd": ["http://a", "http://b"], "allow-host": "x,y", "no-auth": true,
		"min-free-bytes": 0, "max-fetch-bytes": "1.5MiB", "max-request-bytes": 4096, "max-replica-lag": "1m", "log-level": "debug"}`)
	if err != nil {
		t.Fatal(err)
	}
	c := s.daemonConfig()
	if !slices.Equal(s.Etcd, []string{"http://a", "http://b"}) || !slices.Equal(c.API.AllowHosts, []string{"x", "y"}) || !c.Access.NoAuth ||
		c.Broker.MinFreeBytes != 0 || c.API.Limits.FetchBytes != 3<<19 || c.API.Limits.RequestBytes != 4096 ||
		c.Broker.MaxLag.Minutes() != 1 || s.LogLevel.String() != "DEBUG" {
		t.Errorf("got %+v", s)
	}
}

func TestPushAllowIsReadFromEverySource(t *testing.T) {
	want := make([]cluster.PushRule, 2)
	if err := errors.Join(want[0].UnmarshalText([]byte("a.example:443")), want[1].UnmarshalText([]byte("10.0.0.0/8"))); err != nil {
		t.Fatal(err)
	}
	check := func(s serveCmd, err error) {
		t.Helper()
		if got := s.daemonConfig().Broker.PushAllow; err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v and %v", got, err)
		}
	}
	check(parseServe(t, `{"push-allow": ["a.example:443", "10.0.0.0/8"]}`))
	check(parseServe(t, `{}`, "--push-allow", "a.example:443", "--push-allow", "10.0.0.0/8"))
	t.Setenv("MILLRACE_PUSH_ALLOW", "a.example:443, 10.0.0.0/8")
	check(parseServe(t, `{}`))
}

func TestABadSettingIsNamedWithItsLine(t *testing.T) {
	for settings, want := range map[string]string{
		"{\n\"lisen\": 1}":                      `line 2: unknown setting "lisen"`,
		`{"max_replica_lag": "5s"}`:             `it is spelled "max-replica-lag"`,
		`{"config": "other.json"}`:              `unknown setting "config"`,
		"{\n\n\"max-replica-lag\": 5}":          `line 3: "max-replica-lag": "5" is not a duration`,
		`{"push-allow": ["https://a.example"]}`: "not a URL",
		`{"id": 0}`:                             `"id": "0" is not a whole number from 1`,
		`{"max-request-bytes": "1,5MiB"}`:       "is not a size",
		`{"max-request-bytes": 0}`:              "less than 1 byte",
		`{"rack": ["a"]}`:                       `"rack" takes a single value`,
		`{"etcd": {"url": "a"}}`:                `"etcd" takes a list of strings`,
		"{\"id\": 1,\n\"id\": 2}":               "line 2: not a JSON object of settings: duplicate",
		"{\"id\": 1,\n}":                        "not a JSON object of settings",
		"{}\n{}":                                "line 2: more follows",
		"listen: 127.0.0.1:1":                   "must be a JSON object",
		`{"advertise": "broker1:8470"}`:         "is not a URL",
		`{"etcd-user": "root"}`:                 "need --etcd",
		`{"etcd": "a", "etcd-cert": "c"}`:       "go together",
		`{"tls-cert": "c"}`:                     "--tls-cert and --tls-key go together",
		`{"tls-ca": "cli.go"}`:                  "holds no certificate",
		`{"tokens": "t", "no-auth": true}`:      "contradict",
		`{"tls-cert": "c", "tls-key": "k", "advertise": "http://a"}`: "https URL",
		`{"etcd": "http://a", "etcd-ca": "c"}`:                       "https URLs",
		`{"max-request-bytes": "1GiB"}`:                              "--max-in-flight-bytes must be at least",
	} {
		if _, err := parseServe(t, settings); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}

func TestEveryFlagHasItsVariableAndItsDocumentation(t *testing.T) {
	var docs []byte
	for _, page := range []string{"reference/cli.md", "reference/configuration.md", "guides/backup.md", "guides/recovery.md"} {
		text, err := os.ReadFile(filepath.Join("../../../../docs", page))
		if err != nil {
			t.Fatal(err)
		}
		docs = append(docs, text...)
	}
	err := kong.Visit(newParser(&rootCmd{}).Model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok && flag.Name != "help" {
			variable := "MILLRACE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
			if !slices.Equal(flag.Envs, []string{variable}) {
				t.Errorf("--%s has the variables %q, want %s", flag.Name, flag.Envs, variable)
			}
			if !strings.Contains(string(docs), "`--"+flag.Name) {
				t.Errorf("--%s is not in the docs", flag.Name)
			}
		}
		return next(nil)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestMovesNameTheQueueWhoseLogMoves(t *testing.T) {
	var cells table
	cells.addMoves([]openapi.Move{{Topic: "jobs", Partition: 3}, {Topic: "jobs", Queue: "mail"}})
	if got := cells.text.String(); !strings.Contains(got, "jobs\t3\t") || !strings.Contains(got, "jobs\tqueue mail\t") {
		t.Errorf("got %q", got)
	}
}

func TestTablesEscapeControlCharacters(t *testing.T) {
	var cells table
	cells.addRow("é\x1b[2J\u009b\u202e\xff", "a\tb\nc")
	if got, want := cells.text.String(), `é\u001b[2J\u009b\u202e`+"\ufffd\t"+`a\u0009b\u000ac`+"\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
