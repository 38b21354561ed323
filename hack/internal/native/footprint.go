//go:build linux

package native

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"valkeeper.dev/valkeeper/hack/internal/kube"
)

const footprintFile = "footprint.json"

var (
	errExited       = errors.New("the process has exited")
	errStillRunning = errors.New("still running")
)

// footprint is all that a running machine has outside its folder.
type footprint struct {
	Init    process
	Cgroups []string
}

// process identifies a process even after its id has been reused or the host has restarted.
type process struct {
	PID       int
	StartTime string
	BootID    string
}

func identify(pid int) (process, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return process{}, err
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return process{}, err
	}
	// The command name before these fields may hold spaces and brackets.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	const stateField, startTimeField = 0, 19
	if len(fields) <= startTimeField || fields[stateField] == "Z" {
		return process{}, errExited
	}
	return process{PID: pid, StartTime: fields[startTimeField], BootID: string(bytes.TrimSpace(bootID))}, nil
}

func (p process) alive() bool {
	current, err := identify(p.PID)
	return err == nil && current == p
}

// readFootprint returns an empty footprint for a machine that is not running.
func readFootprint(folder string) (footprint, error) {
	trace, err := readJSON[footprint](filepath.Join(folder, footprintFile))
	if errors.Is(err, fs.ErrNotExist) {
		return footprint{}, nil
	}
	return trace, err
}

// halt kills the machine in folder and removes its cgroups. It cannot be cancelled, as it is the clean-up after that.
func halt(folder string) error {
	trace, err := readFootprint(folder)
	if err != nil {
		return err
	}
	if trace.Init.alive() {
		if err := syscall.Kill(trace.Init.PID, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	// The first process of a PID namespace is the last to go.
	err = kube.Await(context.Background(), filepath.Base(folder)+" to stop", func(context.Context) error {
		if trace.Init.alive() {
			return errStillRunning
		}
		return removeCgroups(trace.Cgroups)
	})
	if err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(folder, footprintFile))
}
