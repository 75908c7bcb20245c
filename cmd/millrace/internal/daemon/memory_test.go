package daemon

import (
	"testing"
	"testing/fstest"
)

func TestTheLowestCapOnTheCgroupIsFound(t *testing.T) {
	const own, top = "proc/self/cgroup", "sys/fs/cgroup/"
	for name, c := range map[string]struct {
		files map[string]string
		want  int64 // 0: no cap
	}{
		"no cgroups":           {},
		"version 2, no cap":    {map[string]string{own: "0::/\n", top + "memory.max": "max\n"}, 0},
		"version 2, a parent":  {map[string]string{own: "0::/a/b\n", top + "a/memory.max": "100\n", top + "a/b/memory.max": "200\n"}, 100},
		"version 1, no cap":    {map[string]string{own: "4:memory:/\n", top + "memory/memory.limit_in_bytes": "9223372036854771712\n"}, 0},
		"version 1, container": {map[string]string{own: "5:cpu:/x\n4:memory:/docker/1\n0::/\n", top + "memory/memory.limit_in_bytes": "300\n"}, 300},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got, capped := cgroupMemoryLimit(root); capped != (c.want != 0) || capped && got != c.want {
			t.Errorf("%s: got %d, %t; want %d", name, got, capped, c.want)
		}
	}
}
