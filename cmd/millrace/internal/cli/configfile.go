package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxConfigBytes = 1 << 20

// loadConfigFileAsFallback loads the config file whose path is the value of the flag named
// pathFlagName, if that flag is set. The file supplies the settings that are given by
// neither a flag nor an environment variable.
func loadConfigFileAsFallback(ctx *kong.Context, pathFlagName string) error {
	var path string
	flags := map[string]*kong.Flag{}
	for _, flag := range ctx.Selected().Flags {
		if flag.Name == pathFlagName {
			path = ctx.FlagValue(flag).(string)
		} else {
			flags[flag.Name] = flag
		}
	}
	if path == "" {
		return nil
	}
	text, err := readConfig(path)
	if err != nil {
		return err
	}
	settings, offset, err := parseConfig(text, flags)
	if err != nil {
		return fmt.Errorf("%s: line %d: %w", path, 1+bytes.Count(text[:offset], []byte("\n")), err)
	}
	ctx.AddResolver(kong.ResolverFunc(func(_ *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
		if slices.ContainsFunc(flag.Envs, isEnvSet) {
			return nil, nil
		}
		return settings[flag.Name], nil
	}))
	return nil
}

func isEnvSet(variable string) bool {
	_, set := os.LookupEnv(variable)
	return set
}

func readConfig(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // the file is only read
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxConfigBytes+1))
	if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("%s: a file of settings is at most %d bytes", path, maxConfigBytes)
	}
	return text, err
}

// parseConfig returns the settings by flag name, each as the text that would
// follow the flag on a command line. If it returns an error, errOffset is the byte
// offset in text at which the error was found.
func parseConfig(text []byte, flags map[string]*kong.Flag) (settings map[string]any, errOffset int64, err error) {
	decoder := jsontext.NewDecoder(bytes.NewReader(text))
	settings, err = parseSettingsObject(decoder, flags)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, syntax.ByteOffset, fmt.Errorf("not a JSON object of settings: %w", syntax.Err)
	}
	return settings, decoder.InputOffset(), err
}

func parseSettingsObject(decoder *jsontext.Decoder, flags map[string]*kong.Flag) (map[string]any, error) {
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return nil, errors.New(`the file must be a JSON object, such as {"listen": "127.0.0.1:8470"}`)
	}
	settings := map[string]any{}
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		if token.Kind() == '}' {
			break
		}
		name := token.String()
		flag, known := flags[name]
		if !known {
			return nil, unknownSettingError(name, flags)
		}
		value, err := decoder.ReadValue()
		if err != nil {
			return nil, err
		}
		if settings[name], err = parseSetting(value, flag); err != nil {
			return nil, err
		}
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows the object of settings")
	}
	return settings, nil
}

func unknownSettingError(name string, flags map[string]*kong.Flag) error {
	meant := strings.ReplaceAll(strings.ToLower(strings.Trim(name, "- ")), "_", "-")
	if flags[meant] != nil {
		return fmt.Errorf("unknown setting %q; it is spelled %q", name, meant)
	}
	return fmt.Errorf("unknown setting %q", name)
}

// parseSetting converts a JSON value to the flag's command-line text. For JSON
// null it returns nil, so the flag keeps its default.
func parseSetting(value jsontext.Value, flag *kong.Flag) (any, error) {
	typed := string(value)
	switch value.Kind() {
	case 'n':
		return nil, nil
	case '"':
		if err := json.Unmarshal(value, &typed); err != nil {
			return nil, err
		}
	case '[', '{':
		var items []string
		if !flag.IsSlice() {
			return nil, fmt.Errorf("%q takes a single value", flag.Name)
		}
		if json.Unmarshal(value, &items) != nil {
			return nil, fmt.Errorf("%q takes a list of strings", flag.Name)
		}
		typed = kong.JoinEscaped(items, ',')
	}
	// Decode the value now and discard the result, so that a bad value is reported
	// with its line number in the file.
	trial := &kong.DecodeContext{Value: flag.Value, Scan: kong.Scan().PushTyped(typed, kong.FlagValueToken)}
	if err := flag.Mapper.Decode(trial, reflect.New(flag.Target.Type()).Elem()); err != nil {
		return nil, fmt.Errorf("%q: %w", flag.Name, err)
	}
	return typed, nil
}
