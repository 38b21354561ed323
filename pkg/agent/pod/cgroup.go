package pod

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// Cgroup reads what the kernel charges to the container. The zero value knows of no limit.
type Cgroup struct {
	files fs.FS
	dir   string
	cgroupLayout
}

// cgroupLayout names the files of one version of the memory controller.
type cgroupLayout struct{ limit, usage, events, statPrefix string }

var (
	cgroupV1 = cgroupLayout{"memory.limit_in_bytes", "memory.usage_in_bytes", "memory.oom_control", "total_"}
	cgroupV2 = cgroupLayout{"memory.max", "memory.current", "memory.events", ""}
)

// OwnCgroup returns the cgroup of the running process.
func OwnCgroup() Cgroup { return findCgroup(os.DirFS("/")) }

// findCgroup looks where the process's path leads, and then at the root of the mount, which in most containers is their own.
func findCgroup(files fs.FS) Cgroup {
	memberships, _ := fs.ReadFile(files, "proc/self/cgroup") // Without it there is no cgroup to find.
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controller, own, _ := strings.Cut(rest, ":")
		layout, known := map[string]cgroupLayout{"memory": cgroupV1, "": cgroupV2}[controller]
		if !known {
			continue
		}
		mount := path.Join("sys/fs/cgroup", controller)
		for _, dir := range []string{path.Join(mount, own), mount} {
			if _, err := fs.Stat(files, path.Join(dir, layout.limit)); err == nil {
				return Cgroup{files, dir, layout}
			}
		}
	}
	return Cgroup{}
}

// Limit returns the memory limit in bytes, or 0 if there is none. It changes when the pod is resized.
func (c Cgroup) Limit() int64 {
	const noneInV1 = 1 << 62
	if limit := c.number(c.limit); limit < noneInV1 {
		return limit
	}
	return 0
}

// Used returns the memory that the kernel cannot take back: all but the cache of files.
func (c Cgroup) Used() int64 {
	stat := c.read("memory.stat")
	return c.number(c.usage) - counter(stat, c.statPrefix+"inactive_file") - counter(stat, c.statPrefix+"active_file")
}

// OOMKills counts the processes that the kernel has killed for want of memory.
func (c Cgroup) OOMKills() int64 { return counter(c.read(c.events), "oom_kill") }

func (c Cgroup) read(name string) string {
	if c.files == nil {
		return ""
	}
	content, _ := fs.ReadFile(c.files, path.Join(c.dir, name)) // What cannot be read counts as zero.
	return string(content)
}

func (c Cgroup) number(name string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSpace(c.read(name)), 10, 64) // So does "max".
	return n
}

func counter(text, name string) int64 {
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, " "); key == name {
			n, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64) // The kernel writes a number.
			return n
		}
	}
	return 0
}
