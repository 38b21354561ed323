package pod

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Activity is what the kernel says of a process.
type Activity struct {
	// Runnable is true while its main thread runs or waits for a CPU, and InDisk while that waits for a device.
	Runnable, InDisk bool
	// Stopped is true when a signal or a debugger has stopped it.
	Stopped bool
	// Ticks is the CPU time that all its threads have used.
	Ticks int64
}

type processStat struct {
	Activity
	parent int
	ended  bool
}

// readStat returns zero for a process that has gone.
func readStat(path string) processStat {
	const stateField, parentField, userField, systemField = 0, 1, 11, 12
	content, _ := os.ReadFile(path)
	// The fields follow the program's name, which may hold anything.
	fields := strings.Fields(string(content[bytes.LastIndexByte(content, ')')+1:]))
	if len(fields) <= systemField {
		return processStat{}
	}
	number := func(i int) int64 { n, _ := strconv.ParseInt(fields[i], 10, 64); return n }
	state := fields[stateField]
	return processStat{parent: int(number(parentField)), ended: state == "Z", Activity: Activity{
		Runnable: state == "R", InDisk: state == "D", Stopped: state == "T" || state == "t", Ticks: number(userField) + number(systemField),
	}}
}

// Activity tells a server that works from one that is frozen, without asking it.
func (p *Process) Activity() Activity {
	return readStat(fmt.Sprintf("/proc/%d/stat", p.cmd.Process.Pid)).Activity
}

// Child is a process that the server has forked to write a copy of its data. Zero is none.
type Child int

// Child finds the server's child. It has at most one.
func (p *Process) Child() Child {
	paths, _ := filepath.Glob("/proc/[0-9]*/stat") // The pattern is well formed.
	for _, path := range paths {
		if stat := readStat(path); stat.parent == p.cmd.Process.Pid && !stat.ended {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path))) // What is no number is no process.
			return Child(pid)
		}
	}
	return 0
}

// End stops the child with the signal that the server itself uses. It does not count that as a failed save, after which
// it would refuse writes.
func (c Child) End() { _ = syscall.Kill(int(c), syscall.SIGUSR1) }

// Sacrifice has the kernel choose the child over the server, where it kills one process for want of memory.
func (c Child) Sacrifice() {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", c), []byte("1000"), 0) // It may have ended.
}
