package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/millrace-mq/millrace/openapi"
)

// pushFlags are the flags for a queue's push settings. A nil field is not sent. Secrets can come
// from files, because other users of the machine can read a process's arguments.
type pushFlags struct {
	URL         *string  `placeholder:"URL" help:"Post each record to this URL, instead of handing it to workers. If it has a password, give it as a variable."`
	SecretFile  *string  `placeholder:"FILE" help:"File with the secret that signs the requests. Default: the broker makes one."`
	Header      []string `placeholder:"HEADER" sep:"none" help:"'Name: value' to send with each request, or @FILE with one on each line. Repeatable. Replaces all stored headers; '' removes them."`
	Body        *string  `enum:"record,value" placeholder:"record|value" help:"Send the whole record, or its value alone."`
	Timeout     *string  `placeholder:"DURATION" help:"How long the endpoint has for each request."`
	Concurrency *int     `placeholder:"N" help:"Most requests at once."`
	Rate        *float64 `placeholder:"N" help:"Most requests a second; 0 is no limit."`
}

// settings returns nil if no push flag was given. It never returns the zero value, which would
// turn push off.
func (f pushFlags) settings() (_ *openapi.PushSettings, err error) {
	if reflect.ValueOf(f).IsZero() {
		return nil, nil //nolint:nilnil // a nil setting is not sent
	}
	s := &openapi.PushSettings{Timeout: f.Timeout, Concurrency: f.Concurrency, Rate: f.Rate}
	if f.URL != nil {
		if s.URL = *f.URL; s.URL == "" {
			return nil, errors.New("--push-url is empty; to turn push off, use millrace queue alter --no-push")
		}
	}
	if f.Body != nil {
		s.Body = *f.Body
	}
	if f.SecretFile != nil {
		if s.Secret, err = readSecretFile(*f.SecretFile); err != nil {
			return nil, fmt.Errorf("--push-secret-file: %w", err)
		}
	}
	if f.Header != nil {
		if s.Headers, err = parseHeaderFlags(f.Header); err != nil {
			return nil, fmt.Errorf("--push-header: %w", err)
		}
	}
	return s, nil
}

func readSecretFile(path string) (string, error) {
	if strings.HasPrefix(path, "whsec_") { // The error for a missing file would print the secret.
		return "", errors.New("give the name of a file that holds the secret, not the secret itself")
	}
	text, err := readConfig(path)
	secret := strings.TrimSpace(string(text))
	if err == nil && secret == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return secret, err
}

// parseHeaderFlags returns the headers that the values of --push-header give. Its errors say
// where a header is, but never quote it, because it may hold a secret.
func parseHeaderFlags(values []string) (map[string]string, error) {
	headers := map[string]string{}
	for i, value := range values {
		path, isFile := strings.CutPrefix(value, "@")
		if !isFile {
			if err := addHeader(headers, value); err != nil {
				return nil, fmt.Errorf("header %d %w", i+1, err)
			}
			continue
		}
		text, err := readConfig(path)
		if err != nil {
			return nil, err
		}
		if strings.TrimSpace(string(text)) == "" {
			return nil, fmt.Errorf("%s is empty", path)
		}
		for n, line := range strings.Split(string(text), "\n") {
			if err := addHeader(headers, line); err != nil {
				return nil, fmt.Errorf("%s: line %d %w", path, n+1, err)
			}
		}
	}
	return headers, nil
}

// addHeader adds the header in line, unless the line is blank. The broker checks its characters.
func addHeader(headers map[string]string, line string) error {
	if line = strings.TrimSpace(line); line == "" {
		return nil
	}
	name, value, found := strings.Cut(line, ":")
	if !found || name == "" || strings.ContainsAny(name, " \t=") {
		return errors.New(`is not of the form "Name: value"`)
	}
	name = http.CanonicalHeaderKey(name)
	if _, repeated := headers[name]; repeated {
		return errors.New("has the same name as an earlier header")
	}
	headers[name] = strings.TrimSpace(value)
	return nil
}

type queueRotateSecretCmd struct{ queueArgs }

func (c *queueRotateSecretCmd) Run(ctx context.Context) error {
	made, err := c.client.RotatePushSecret(ctx, c.Topic, c.Queue)
	if err != nil {
		return err
	}
	if made.PreviousSecretExpires != nil {
		printToStderr("the previous secret signs too until %s", timeCell(made.PreviousSecretExpires))
	}
	return c.printJSONOrTable(made, func(t *table) { t.addRow(made.Secret) })
}
