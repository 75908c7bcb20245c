package main_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cmd/internal/manual"
	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

const (
	clusterGuide         = "../../docs/guides/cluster.md"
	monitoringGuide      = "../../docs/guides/monitoring.md"
	scalingGuide         = "../../docs/guides/scaling.md"
	securityGuide        = "../../docs/guides/security.md"
	troubleshootingGuide = "../../docs/guides/troubleshooting.md"
)

// reserveAddrs returns free loopback addresses, which stay reserved until the test ends.
func reserveAddrs(t *testing.T, count int) (addrs []string) {
	t.Helper()
	c := &testbed.Cluster{}
	t.Cleanup(func() { must(t, c.Close()) })
	for range count {
		addr, err := c.ReserveAddr()
		must(t, err)
		addrs = append(addrs, addr)
	}
	return addrs
}

// awaitBlockOutput repeats a block until it succeeds and prints want exactly count times.
func awaitBlockOutput(t *testing.T, shell manual.Shell, block, want string, count int) {
	t.Helper()
	ctx := within(t, testTimeout)
	must(t, testbed.PollUntilOK(ctx, func() error {
		output, err := shell.Run(ctx, block)
		if err == nil && strings.Count(output, want) != count {
			return fmt.Errorf("%s printed\n%s\nwant %q %d times", block, output, want, count)
		}
		return err
	}))
}

// The commands run as they are written, but with free loopback ports and temporary folders.
func TestTheClusterGuideStartsAClusterThatTheOtherGuidesOperate(t *testing.T) {
	manual.SkipIfShort(t, "runs brokers that share their etcd")
	needProgram(t, "curl", "env", "openssl")
	t.Parallel()
	shell, addrs := newShell(t), reserveAddrs(t, 6)
	block := func(page, heading string) string { return manual.CodeBlocksUnder(t, page, heading, 1)[0] }
	hosts := strings.NewReplacer("broker1:8470", addrs[0], "broker2:8470", addrs[1], "broker3:8470", addrs[2], "DNS:broker1", "IP:127.0.0.1")
	onMachine := func(id int, text string) string {
		return hosts.Replace(strings.NewReplacer(
			`"id": 1`, fmt.Sprint(`"id": `, id), `"https://broker1:8470"`, `"https://`+addrs[id-1]+`"`,
			"0.0.0.0:8470", addrs[id-1], "0.0.0.0:8471", addrs[id+2], "/var/lib/millrace", fmt.Sprint("data", id),
			"/etc/millrace/millrace.json", fmt.Sprint(id, ".json"), "/etc/millrace", shell.Dir).Replace(text))
	}

	runBlock(t, shell, onMachine(1, block(clusterGuide, "1. Make the secrets")+block(clusterGuide, "2. Create the cluster")))
	start := manual.CodeBlocksUnder(t, clusterGuide, "3. Start the brokers", 2)
	for id := 1; id <= 3; id++ {
		must(t, os.WriteFile(filepath.Join(shell.Dir, fmt.Sprint(id, ".json")), []byte(onMachine(id, start[0])), 0o600))
		startBlock(t, shell, onMachine(id, start[1]))
	}
	check := hosts.Replace(block(clusterGuide, "4. Check the cluster"))
	awaitBlockOutput(t, shell, check, "voter", 3)

	// Each block follows the guide's variables, and curl gets the options that the guide names.
	curl := strings.NewReplacer("curl localhost:8470",
		`curl --fail-with-body --silent --cacert cert.pem -H "Authorization: Bearer $MILLRACE_TOKEN" https://`+addrs[0])
	runBlock(t, shell, check+"millrace topic create orders --replicas 1\n"+
		block(scalingGuide, "Changing a topic's replicas")+block(scalingGuide, "Adding brokers")+block(scalingGuide, "Watching and cancelling")+
		block(upgradeGuide, "1. Wait until a broker may be stopped")+block(troubleshootingGuide, "Troubleshooting"))
	awaitBlockOutput(t, shell, check+curl.Replace(block(clusterGuide, "Moving a leader")), `"leader":2`, 1)
	awaitBlockOutput(t, shell, check+curl.Replace(block(monitoringGuide, "Monitoring")), "millrace_cluster_live_voters 3", 1)
}

func TestTheSecurityGuideTurnsOnTokensAndTLS(t *testing.T) {
	needProgram(t, "curl", "env", "openssl")
	t.Parallel()
	shell, addr := newShell(t), reserveAddrs(t, 1)[0]
	steps := manual.CodeBlocksUnder(t, securityGuide, "Turning on tokens and TLS", 3)
	runBlock(t, shell, steps[0]+manual.CodeBlocksUnder(t, securityGuide, "Giving each program its own token", 1)[0])
	startBlock(t, shell, steps[1], "MILLRACE_LISTEN="+addr, "MILLRACE_DATA=data")
	awaitBlockOutput(t, shell, strings.ReplaceAll(steps[2], "localhost:8470", addr), "\norders ", 1)
}
