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
	for _, settings := range []TopicSettings{{Require: new("has(value.id)")}, {IdempotencyWindow: new(time.Hour)}, {Compression: new(CompressionZstd)}} {
		_, err := b.AlterTopic(tc.ctx(), "orders", settings)
		wantCode(t, err, apierr.UpgradeNeeded)
		settings.Replicas = new(1)
		_, err = b.CreateTopic(tc.ctx(), "checked", settings)
		wantCode(t, err, apierr.UpgradeNeeded)
	}
	_, err := b.CreateTopic(tc.ctx(), "users", TopicSettings{Replicas: new(1), Compact: new(true)})
	wantCode(t, err, apierr.UpgradeNeeded)

	// Neither the defaults nor a refused change may raise the level.
	tc.start(2)
	_, err = b.AlterTopic(tc.ctx(), "orders", TopicSettings{
		Require: new(""), IdempotencyWindow: new(10 * time.Minute), Compact: new(false), Compression: new(CompressionNone),
	})
	must(t, err)
	_, err = b.AlterTopic(tc.ctx(), "orders", TopicSettings{Require: new("true"), Replicas: new(3)})
	wantCode(t, err, apierr.NotEnoughBrokers)
	tc.wantFeatureLevel(1)
	exported, err := tc.export().Encode()
	if text := string(exported); err != nil || strings.Contains(text, "require") || strings.Contains(text, "idempotency") || strings.Contains(text, "comp") {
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
		{"1", `"compression": "zstd"`, `compression needs "version": 2`},
		{"1", `"compact": true, "compact_within_ms": 1000, "tombstone_retention_ms": 1000`, `compact needs "version": 2`},
		{"2", `"compression": "gzip"`, `compression must be "none" or "zstd"`},
		{"2", `"compact": true`, "compact_within must be from 1s"},
		{"2", `"compact_within_ms": 1000`, `compact_within is only for a topic that was created with "compact":true`},
	} {
		edit := strings.NewReplacer(`"version": 1`, `"version": `+c.version, `"placement"`, c.setting+`, "placement"`)
		_, err := ReadMetadata(strings.NewReader(edit.Replace(validExport)))
		wantRefusal(t, err, c.cause)
	}
}

func TestTheSettingsOfACompactedTopicAreChecked(t *testing.T) {
	tc := newTestCluster(t, 1)
	b, users := tc.nodes[1], tc.createTable(TopicSettings{Replicas: new(1)})
	if users.Retention != 0 || users.CompactWithin != 24*time.Hour || users.TombstoneRetention != 24*time.Hour || users.Compression != CompressionNone {
		t.Errorf("the defaults are %+v", users)
	}
	orders := tc.create("orders", 1, 1)
	for _, c := range []struct {
		topic    string
		settings TopicSettings
		want     apierr.Code
	}{
		{"users", TopicSettings{Compact: new(false)}, apierr.Conflict},
		{"users", TopicSettings{Partitions: new(2)}, apierr.Conflict},
		{"users", TopicSettings{RetentionBytes: new(int64(1 << 20))}, apierr.InvalidRequest},
		{"users", TopicSettings{CompactWithin: new(999 * time.Millisecond)}, apierr.InvalidRequest},
		{"users", TopicSettings{TombstoneRetention: new(-time.Hour)}, apierr.InvalidRequest},
		{"orders", TopicSettings{Compact: new(true)}, apierr.Conflict},
		{"orders", TopicSettings{TombstoneRetention: new(time.Hour)}, apierr.InvalidRequest},
		{"orders", TopicSettings{Compression: new("")}, apierr.InvalidRequest},
	} {
		_, err := b.AlterTopic(tc.ctx(), c.topic, c.settings)
		wantCode(t, err, c.want)
	}
	_, err := b.AlterTopic(tc.ctx(), "users", TopicSettings{Compact: new(true), Partitions: new(1), CompactWithin: new(time.Second)})
	must(t, err)

	wantCode(t, b.Queues().CreateQueue(tc.ctx(), users, "work", OriginEarliest, QueueSettings{}), apierr.Conflict)
	wantCode(t, b.CompactTopic(tc.ctx(), orders), apierr.Conflict)
	wantCode(t, tc.write(1, orders, "a=1", KeyWrite{}).Err, apierr.Conflict)
	_, err = tc.tryGet(1, orders, KeyQuery{Key: []byte("a")})
	wantCode(t, err, apierr.Conflict)
}

func TestARestoreKeepsATopicCompactedAndNeverMakesItExpire(t *testing.T) {
	tc := newTestCluster(t, 1)
	users := tc.createTable(TopicSettings{Replicas: new(1), Retention: new(time.Hour), CompactWithin: new(time.Minute), Compression: new(CompressionZstd)})
	etag := tc.put(1, users, "a=1")
	export := tc.export()
	want, err := tc.nodes[1].AlterTopic(tc.ctx(), "users", TopicSettings{Retention: new(time.Duration(0))})
	must(t, err)
	tc.restore(export)
	if got, err := tc.nodes[1].Topic("users"); err != nil || got != want {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
	tc.wantValue(1, users, "a", "1", etag)
}
