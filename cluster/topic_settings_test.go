package cluster

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

func TestNewTopicSettingsWaitForEveryBroker(t *testing.T) {
	tc := newUpgradedCluster(t, 2)
	tc.stop(2)
	b := tc.nodes[1]
	tc.eventually("broker 2 is down", func() bool { return !b.Status().Brokers[1].Alive })
	tc.create("orders", 1, 1)
	for _, settings := range []TopicSettings{{Require: new("has(value.id)")}, {IdempotencyWindow: new(time.Hour)}} {
		_, err := b.AlterTopic(tc.ctx(), "orders", settings)
		wantCode(t, err, apierr.UpgradeNeeded)
		settings.Replicas = new(1)
		_, err = b.CreateTopic(tc.ctx(), "checked", settings)
		wantCode(t, err, apierr.UpgradeNeeded)
	}

	// Neither the defaults nor a refused change may raise the level.
	tc.start(2)
	_, err := b.AlterTopic(tc.ctx(), "orders", TopicSettings{Require: new(""), IdempotencyWindow: new(10 * time.Minute)})
	must(t, err)
	_, err = b.AlterTopic(tc.ctx(), "orders", TopicSettings{Require: new("true"), Replicas: new(3)})
	wantCode(t, err, apierr.NotEnoughBrokers)
	tc.wantFeatureLevel(1)
	exported, err := tc.export().Encode()
	if text := string(exported); err != nil || strings.Contains(text, "require") || strings.Contains(text, "idempotency") {
		t.Fatalf("got %v and an export that the first release would refuse:\n%s", err, text)
	}

	_, err = b.AlterTopic(tc.ctx(), "orders", TopicSettings{IdempotencyWindow: new(time.Hour)})
	must(t, err)
	tc.wantFeatureLevel(2)
}

func TestARestoreKeepsRequireAndTheIdempotencyWindow(t *testing.T) {
	tc := newTestCluster(t, 1)
	want, err := tc.nodes[1].CreateTopic(tc.ctx(), "orders", TopicSettings{Replicas: new(1), Require: new("has(value.id)"), IdempotencyWindow: new(time.Hour)})
	must(t, err)
	tc.restore(tc.export())
	if got, err := tc.nodes[1].Topic("orders"); err != nil || got != want || got.Require == "" || got.IdempotencyWindow != time.Hour {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestAnExportWithABadTopicSettingIsRefused(t *testing.T) {
	for _, c := range []struct{ version, setting, cause string }{
		{"1", `"require": "true"`, `require needs "version": 2`},
		{"1", `"idempotency_window_ms": 1000`, `idempotency_window needs "version": 2`},
		{"2", `"require": "valeu"`, "require: at column 1"},
		{"2", `"idempotency_window_ms": 1`, "from 1s to 168h"},
		{"2", `"idempotency_window_ms": 9300000000000`, "out of range"},
	} {
		edit := strings.NewReplacer(`"version": 1`, `"version": `+c.version, `"placement"`, c.setting+`, "placement"`)
		_, err := ReadMetadata(strings.NewReader(edit.Replace(validExport)))
		wantRefusal(t, err, c.cause)
	}
}
