package main

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

const released = `package api
import "iter"
type Topic struct{ Name string; Replicas int }
type Broker struct{}
func (*Broker) Topics() iter.Seq[Topic] { return nil }
func (*Broker) Close() {}
`

// The next version moves Topic to an internal package under another name, and
// promotes the methods of Broker from an embedded field.
const (
	nextPublic = `package api
import "example.test/m/internal/admin"
type Topic = admin.TopicInfo
type service = admin.Service
type Broker struct{ *service }
`
	nextInternal = `package admin
import "iter"
type TopicInfo struct{ Name string; Replicas int }
type Service struct{}
func (*Service) Topics() iter.Seq[TopicInfo] { return nil }
func (*Service) Close() {}
`
)

func TestMovedTypesAreComparedByTheirFieldsAndMethods(t *testing.T) {
	old := writeModule(t, released, "package admin")
	for name, c := range map[string]struct{ replace, with, want string }{
		"move only":      {},
		"added field":    {"Replicas int", "Replicas, Partitions int", ""},
		"removed field":  {"; Replicas int", "", "Replicas: removed"},
		"changed field":  {"Replicas int", "Replicas int32", "Replicas: changed from int to int32"},
		"removed method": {"Close", "Stop", "Close: removed"},
		"changed method": {"Seq[TopicInfo]", "Seq[*TopicInfo]", "iter.Seq[api.Topic]: changed"},
	} {
		t.Run(name, func(t *testing.T) {
			changes, err := incompatibleChanges(old, writeModule(t, nextPublic, strings.Replace(nextInternal, c.replace, c.with, 1)))
			if err != nil {
				t.Fatal(err)
			}
			if got := strings.Join(changes, "\n"); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func writeModule(t *testing.T, public, internal string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	err := os.CopyFS(dir, fstest.MapFS{
		"go.mod":                  {Data: []byte("module example.test/m\ngo 1.26\n")},
		"api/api.go":              {Data: []byte(public)},
		"internal/admin/admin.go": {Data: []byte(internal)},
	})
	if err != nil {
		t.Fatal(err)
	}
	return dir
}
