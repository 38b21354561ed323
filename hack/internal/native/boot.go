//go:build linux

package native

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// MachineCommand is the subcommand by which the program starts itself inside a machine. It leads to RunMachine.
const MachineCommand = "internal-machine"

const (
	stageBoot  = "boot"
	stageServe = "serve"
)

var errNotInMachine = errors.New(MachineCommand + ` is only for the use of "up" and "power-on"`)

// RunMachine is the life of a machine, given the arguments after MachineCommand.
func RunMachine(ctx context.Context, args []string) error {
	if len(args) != 2 {
		return errNotInMachine
	}
	m, err := readMachine(args[1])
	if err != nil {
		return err
	}
	// Anywhere but at the top of a new PID namespace, these stages would rearrange the host's mounts and network.
	switch {
	case args[0] == stageBoot && os.Getpid() == 1:
		return boot(m)
	case args[0] != stageServe || os.Getppid() != 1:
		return errNotInMachine
	case m.Number == hubNumber:
		return serveControlPlane(ctx, m)
	default:
		return serveNode(ctx, m)
	}
}

// boot furnishes the namespaces, then hands PID 1 to an init that reaps orphans.
func boot(m machine) error {
	if _, err := io.ReadFull(os.Stdin, make([]byte, 1)); err != nil {
		return fmt.Errorf("the start was abandoned: %w", err)
	}
	// The cgroup namespace is rooted where its maker stands, so it has to come after the move into the cgroups.
	// It belongs to this thread alone until exec.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("make a cgroup namespace: %w", err)
	}
	if err := unix.Sethostname([]byte(m.Name())); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if err := mountSystem(); err != nil {
		return err
	}
	if err := tuneNetwork(m); err != nil {
		return err
	}
	if m.Number != hubNumber {
		if err := furnishNode(m); err != nil {
			return err
		}
	}
	init := m.Tools.runtimeProgram("catatonit")
	return unix.Exec(init, []string{init, "--", os.Args[0], MachineCommand, stageServe, m.Path()}, os.Environ())
}

func mountSystem() error {
	mountCgroups := mountCgroupsV1
	if hasCgroupV2() {
		mountCgroups = mountCgroupsV2
	}
	// Private cuts the ties to the host's mounts. Shared, after that, is what kubelet and containerd expect.
	for _, propagation := range []uintptr{unix.MS_PRIVATE, unix.MS_SHARED} {
		if err := mount("", "/", "", unix.MS_REC|propagation, ""); err != nil {
			return err
		}
	}
	if err := unix.Unmount("/sys", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount the host's /sys: %w", err)
	}
	for target, kind := range map[string]string{"/proc": "proc", "/sys": "sysfs", "/run": "tmpfs"} {
		if err := mount(kind, target, kind, 0, ""); err != nil {
			return err
		}
	}
	return mountCgroups()
}

// tuneNetwork sets only what belongs to the machine's network namespace.
func tuneNetwork(m machine) error {
	// The hub forwards nothing, so a packet to an address that nobody has ends there.
	routes := "1"
	if m.Number == hubNumber {
		routes = "0"
	}
	for setting, value := range map[string]string{
		"ipv4/ip_forward":                 routes,
		"bridge/bridge-nf-call-iptables":  routes,
		"bridge/bridge-nf-call-ip6tables": routes,
		"ipv6/conf/all/forwarding":        routes,
		"ipv6/conf/default/accept_dad":    "0",
	} {
		err := writeSetting(filepath.Join("/proc/sys/net", setting), value)
		switch {
		case errors.Is(err, fs.ErrNotExist) && strings.HasPrefix(setting, "ipv6/"):
			// A kernel without IPv6 can still run an IPv4 cluster.
		case errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf(`run "modprobe br_netfilter": %w`, err)
		case err != nil:
			return err
		}
	}
	return nil
}

// furnishNode gives a node its disk, and the machine-wide kernel settings that kubelet would otherwise change.
func furnishNode(m machine) error {
	for _, target := range []string{"/var/lib", "/var/log"} {
		if err := os.MkdirAll(m.Path("disk", target), 0o755); err != nil {
			return err
		}
		if err := mount(m.Path("disk", target), target, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	for setting, value := range map[string]string{
		"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
		"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
	} {
		copied := filepath.Join("/run", filepath.Base(setting))
		if err := writeSetting(copied, value); err != nil {
			return err
		}
		if err := mount(copied, filepath.Join("/proc/sys", setting), "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return nil
}

func mount(source, target, kind string, flags uintptr, data string) error {
	if err := unix.Mount(source, target, kind, flags, data); err != nil {
		return &fs.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}
