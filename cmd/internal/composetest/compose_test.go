// Package composetest runs the repository's Dockerfile and compose file. It
// pulls nothing: the builder and etcd images are made from the local Go
// toolchain and module cache.
package composetest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/client"
)

const repository = "../../.."

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// output runs a command in the repository's root, and returns its standard output.
// It does not use the test's context, so t.Cleanup functions can call it.
func output(command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = repository, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%q: %w\n%s%s", command, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}

func run(t *testing.T, command ...string) string {
	t.Helper()
	stdout, err := output(command...)
	must(t, err)
	return stdout
}

// findCompose returns the command that runs Compose, or skips the test.
func findCompose(t *testing.T) []string {
	platform, err := output("docker", "version", "--format", "{{.Server.Os}}/{{.Server.Arch}}")
	if err == nil && platform != runtime.GOOS+"/"+runtime.GOARCH {
		err = fmt.Errorf("containers on %s cannot run this toolchain", platform)
	}
	if err == nil {
		for _, compose := range [][]string{{"docker", "compose"}, {"docker-compose"}} {
			if _, err = output(append(compose, "version")...); err == nil {
				return compose
			}
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatal(err)
	}
	t.Skip(err)
	return nil
}

func awaitHealthy(ctx context.Context, t *testing.T, container string) {
	t.Helper()
	must(t, testbed.PollUntilOK(ctx, func() error {
		if got := run(t, "docker", "inspect", "--format", "{{.State.Health.Status}} as {{.Config.User}}", container); got != "healthy as 65532:65532" {
			return fmt.Errorf("container %s is %s", container, got)
		}
		return nil
	}))
}

func TestTheComposeClusterSurvivesAStoppedBroker(t *testing.T) {
	manual.SkipIfShort(t, "builds and runs Docker images")
	command, project := findCompose(t), "millrace-test-"+strings.ToLower(rand.Text()[:8])
	interfaces, err := testbed.LockAgainstDockerAndChromiumTests()
	must(t, err)
	t.Cleanup(func() { must(t, interfaces.Close()) })
	compose := func(args ...string) string {
		t.Helper()
		return run(t, slices.Concat(command, []string{"--project-name", project}, args)...)
	}
	t.Setenv("CGO_ENABLED", "0")
	t.Setenv("BUILDER_IMAGE", builderImage(t, project))
	t.Setenv("ETCD_IMAGE", etcdImage(t, project))
	for id := 1; id <= 3; id++ {
		t.Setenv(fmt.Sprintf("BROKER%d_PORT", id), "0")
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(compose("logs", "--tail", "40"))
		}
		compose("down", "--volumes", "--rmi", "local", "--timeout", "0")
	})
	compose("build", "--force-rm")
	compose("up", "--detach")

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	brokers := map[string]*client.Client{}
	for _, service := range []string{"broker1", "broker2", "broker3"} {
		awaitHealthy(ctx, t, compose("ps", "--quiet", service))
		addr := compose("port", service, "8470")
		if !strings.HasPrefix(addr, "127.0.0.1:") {
			t.Fatalf("%s is published on %s", service, addr)
		}
		api, err := client.New(client.Config{URLs: []string{"http://" + addr}})
		must(t, err)
		brokers[service] = api
	}

	topic, err := brokers["broker1"].CreateTopic(ctx, "orders", openapi.TopicSettings{Partitions: new(3)})
	if err != nil || topic.Replicas != 3 {
		t.Fatalf("got %+v, %v; want 3 replicas", topic, err)
	}
	for partition := range 3 {
		_, err := brokers["broker1"].Produce(ctx, "orders", []openapi.NewRecord{{Partition: &partition, Value: fmt.Append(nil, partition)}}, client.ProduceOptions{})
		must(t, err)
	}
	compose("stop", "broker2")
	for partition := range 3 {
		page, err := brokers["broker3"].FetchPartition(ctx, "orders", partition, client.Query{Wait: 30 * time.Second})
		if err != nil || len(page.Records) != 1 || string(page.Records[0].Value) != fmt.Sprint(partition) {
			t.Errorf("partition %d: got %+v, %v", partition, page, err)
		}
	}

	// The image has no zone files, so the binary must bring the zones. Kathmandu is 5:45 ahead of UTC.
	inZone := client.Query{Filter: `timestamp("2026-01-02T00:00:00Z").getMinutes("Asia/Kathmandu") == 45`}
	if page, err := brokers["broker3"].FetchPartition(ctx, "orders", 0, inZone); err != nil || len(page.Records) != 1 {
		t.Errorf("a filter that names a time zone: got %+v, %v", page, err)
	}

	// The image also runs by itself, with etcd embedded.
	image := run(t, "docker", "inspect", "--format", "{{.Image}}", compose("ps", "--quiet", "broker1"))
	alone := run(t, "docker", "run", "--detach", "--network", "none", image, "serve", "--no-auth")
	t.Cleanup(func() { run(t, "docker", "rm", "--force", "--volumes", alone) })
	awaitHealthy(ctx, t, alone)
}
