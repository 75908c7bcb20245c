package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/millrace-mq/millrace/cmd/faultcheck/internal/lab"
)

// maxErrorBytes limits how much of a child's standard error is printed. A panic's report has every
// goroutine's stack, which is kept in the run's folder.
const maxErrorBytes = 2000

// simulationEnvironment makes a simulation faster and more repeatable. With one thread and no
// preemption, goroutines switch only where they wait. The collector runs half as often as by default, and freed
// memory stays mapped.
var simulationEnvironment = []string{"GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1,madvdontneed=0", "GOGC=200", "GOTRACEBACK=all"}

// runInChildProcess executes one run in a child process, and returns the result that the child writes
// to standard output. For real processes, the child has its own namespaces.
func runInChildProcess(ctx context.Context, o options) (v runResult, err error) {
	self, err := os.Executable()
	if err != nil {
		return v, err
	}
	input, err := json.Marshal(o)
	if err != nil {
		return v, err
	}
	ctx, cancel := context.WithTimeout(ctx, o.timeLimit())
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, self, runArgument)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &stderr
	if o.Simulate {
		cmd.Env = append(os.Environ(), simulationEnvironment...)
	} else {
		cmd.SysProcAttr = lab.NewNamespaceAttrs()
	}
	output, err := cmd.Output()
	if err != nil {
		saved := os.WriteFile(filepath.Join(o.Dir, "stderr.log"), stderr.Bytes(), 0o600)
		return v, errors.Join(ctx.Err(), fmt.Errorf("%w: %s", err, stderr.Next(maxErrorBytes)), saved)
	}
	err = json.Unmarshal(output, &v)
	return v, err
}
