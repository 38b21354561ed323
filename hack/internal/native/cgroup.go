//go:build linux

package native

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is a cgroup v1 tree, and the caller's place in it.
type hierarchy struct {
	controllers string
	path        string
}

func hasCgroupV2() bool {
	var stat unix.Statfs_t
	return unix.Statfs(cgroupRoot, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

func ownHierarchies() ([]hierarchy, error) {
	content, err := os.ReadFile("/proc/self/cgroup")
	return parseHierarchies(string(content)), err
}

// parseHierarchies leaves out the trees that control nothing: the named ones, and v2 on a hybrid host.
func parseHierarchies(content string) []hierarchy {
	var found []hierarchy
	for line := range strings.Lines(content) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && fields[1] != "" && !strings.HasPrefix(fields[1], "name=") {
			found = append(found, hierarchy{controllers: fields[1], path: fields[2]})
		}
	}
	return found
}

// planCgroups nests a machine below the caller, so that the caller's limits still bind.
// Cgroup v2 gives no controllers to the children of a group with processes, so there it goes below the root.
func planCgroups(name string) ([]string, error) {
	if hasCgroupV2() {
		return []string{filepath.Join(cgroupRoot, name)}, nil
	}
	hierarchies, err := ownHierarchies()
	var groups []string
	for _, h := range hierarchies {
		groups = append(groups, filepath.Join(cgroupRoot, h.controllers, h.path, name))
	}
	return groups, err
}

func joinCgroups(groups []string, pid int) error {
	prepare := inheritCpuset
	if hasCgroupV2() {
		prepare = func(group string) error { return delegateControllers(filepath.Dir(group)) }
	}
	for _, group := range groups {
		if err := os.MkdirAll(group, 0o755); err != nil {
			return err
		}
		if err := prepare(group); err != nil {
			return err
		}
		if err := writeSetting(filepath.Join(group, "cgroup.procs"), strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// inheritCpuset is needed because a new v1 cpuset is empty and refuses processes.
func inheritCpuset(group string) error {
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(filepath.Dir(group), file))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := writeSetting(filepath.Join(group, file), string(value)); err != nil {
			return err
		}
	}
	return nil
}

// delegateControllers offers the children of a v2 group the controllers that kubelet uses.
func delegateControllers(group string) error {
	available, err := os.ReadFile(filepath.Join(group, "cgroup.controllers"))
	if err != nil {
		return err
	}
	for controller := range strings.FieldsSeq(string(available)) {
		if slices.Contains([]string{"cpu", "cpuset", "memory", "pids", "io", "hugetlb"}, controller) {
			if err := writeSetting(filepath.Join(group, "cgroup.subtree_control"), "+"+controller); err != nil {
				return err
			}
		}
	}
	return nil
}

func removeCgroups(groups []string) error {
	for _, group := range groups {
		entries, err := os.ReadDir(group)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		var children []string
		for _, entry := range entries {
			if entry.IsDir() {
				children = append(children, filepath.Join(group, entry.Name()))
			}
		}
		if err := errors.Join(removeCgroups(children), os.Remove(group)); err != nil {
			return err
		}
	}
	return nil
}

// mountCgroupsV2 shows a machine its own group as the root, and moves it out of kubelet's way.
func mountCgroupsV2() error {
	if err := mount("cgroup2", cgroupRoot, "cgroup2", 0, ""); err != nil {
		return err
	}
	leaf := filepath.Join(cgroupRoot, "init")
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	if err := writeSetting(filepath.Join(leaf, "cgroup.procs"), "0"); err != nil {
		return err
	}
	return delegateControllers(cgroupRoot)
}

// mountCgroupsV1 shows a machine its own groups as the roots.
func mountCgroupsV1() error {
	hierarchies, err := ownHierarchies()
	if err != nil {
		return err
	}
	if err := mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, h := range hierarchies {
		target := filepath.Join(cgroupRoot, h.controllers)
		if err := os.Mkdir(target, 0o755); err != nil {
			return err
		}
		if err := mount("cgroup", target, "cgroup", 0, h.controllers); err != nil {
			return err
		}
		for controller := range strings.SplitSeq(h.controllers, ",") {
			if controller == h.controllers {
				continue
			}
			if err := os.Symlink(h.controllers, filepath.Join(cgroupRoot, controller)); err != nil {
				return err
			}
		}
	}
	return nil
}

func writeSetting(file, value string) error {
	return os.WriteFile(file, []byte(value), 0o644)
}
