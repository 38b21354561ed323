package pod

import (
	"testing"
	"testing/fstest"
)

func TestMemoryIsReadFromEitherCgroup(t *testing.T) {
	v2 := func(membership, dir, limit string) map[string]string {
		return map[string]string{
			"proc/self/cgroup": membership, dir + "/memory.max": limit, dir + "/memory.current": "900\n",
			dir + "/memory.stat": "anon 550\nfile 350\nshmem 50\ninactive_file 200\nactive_file 100\n", dir + "/memory.events": "oom 3\noom_kill 2\n",
		}
	}
	v1 := func(limit string) map[string]string {
		const dir = "sys/fs/cgroup/memory"
		return map[string]string{
			"proc/self/cgroup": "5:cpu,cpuacct:/kubepods/a\n4:memory:/kubepods/a\n0::/\n", dir + "/memory.limit_in_bytes": limit, dir + "/memory.usage_in_bytes": "900\n",
			dir + "/memory.stat": "inactive_file 1\ntotal_inactive_file 200\ntotal_active_file 100\n", dir + "/memory.oom_control": "oom_kill_disable 0\noom_kill 2\n",
		}
	}
	for name, c := range map[string]struct {
		files map[string]string
		limit int64
	}{
		"v2":                         {v2("0::/\n", "sys/fs/cgroup", "1000\n"), 1000},
		"v2 in the host's namespace": {v2("0::/kubepods/a\n", "sys/fs/cgroup/kubepods/a", "1000\n"), 1000},
		"v2 with no limit":           {v2("0::/\n", "sys/fs/cgroup", "max\n"), 0},
		"v1":                         {v1("1000\n"), 1000},
		"v1 with no limit":           {v1("9223372036854771712\n"), 0},
	} {
		files := fstest.MapFS{}
		for path, content := range c.files {
			files[path] = &fstest.MapFile{Data: []byte(content)}
		}
		if got := findCgroup(files); got.Limit() != c.limit || got.Used() != 600 || got.OOMKills() != 2 {
			t.Errorf("%s: %d of %d are used, with %d kills", name, got.Used(), got.Limit(), got.OOMKills())
		}
	}
	if limit := findCgroup(fstest.MapFS{}).Limit(); limit != 0 {
		t.Errorf("with no cgroup the limit is %d", limit)
	}
}
