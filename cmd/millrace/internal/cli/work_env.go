package cli

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/millrace-mq/millrace/openapi"
)

// maxVariableBytes limits the size of an environment variable that holds a record's key or
// headers. It is well below the sizes at which Linux and macOS refuse to start a program.
const maxVariableBytes = 32 << 10

// recordVariables are the environment variables in which "millrace work" describes the current
// record to the command that it runs.
var recordVariables = []string{
	"MILLRACE_TOPIC", "MILLRACE_QUEUE", "MILLRACE_PARTITION", "MILLRACE_OFFSET", "MILLRACE_ATTEMPT",
	"MILLRACE_KEY", "MILLRACE_KEY_BASE64", "MILLRACE_HEADERS", "MILLRACE_DELETED",
}

// unsetInheritedRecordVariables unsets the environment variables that describe a record, if
// "millrace work" started this process. Three of them also set flags of millrace, so a job that
// runs "millrace produce" would otherwise send its output under the key and partition of its input.
func unsetInheritedRecordVariables() {
	if os.Getenv("MILLRACE_QUEUE") != "" && os.Getenv("MILLRACE_ATTEMPT") != "" {
		for _, name := range recordVariables {
			_ = os.Unsetenv(name) // never fails on Unix
		}
	}
}

// commandEnvironment returns the worker's environment with the record's variables, and without
// the worker's credentials.
func commandEnvironment(topic, queue string, record openapi.LeasedRecord) []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		return slices.Contains(recordVariables, name) || name == "MILLRACE_TOKEN" || name == "MILLRACE_URL" && strings.Contains(value, "@")
	})
	set := func(name string, value any) {
		if text := fmt.Sprint(value); len(text) <= maxVariableBytes {
			env = append(env, name+"="+text)
		} else {
			printToStderr("warning: partition %d, offset %d: %s is not set, because it would be longer than %s",
				record.Partition, record.Offset, name, bytesCell(maxVariableBytes))
		}
	}
	set("MILLRACE_TOPIC", topic)
	set("MILLRACE_QUEUE", queue)
	set("MILLRACE_PARTITION", record.Partition)
	set("MILLRACE_OFFSET", record.Offset)
	set("MILLRACE_ATTEMPT", record.Attempt)
	switch {
	case record.KeyBase64 != nil:
		set("MILLRACE_KEY_BASE64", base64.StdEncoding.EncodeToString(record.KeyBase64))
	case record.Key == nil:
	case strings.ContainsRune(*record.Key, 0): // An environment variable cannot hold a NUL byte.
		set("MILLRACE_KEY_BASE64", base64.StdEncoding.EncodeToString([]byte(*record.Key)))
	default:
		set("MILLRACE_KEY", *record.Key)
	}
	if record.Deleted {
		set("MILLRACE_DELETED", true)
	}
	if len(record.Headers) > 0 {
		headers, _ := json.Marshal(record.Headers) // a map of strings always encodes
		set("MILLRACE_HEADERS", string(headers))
	}
	return env
}
