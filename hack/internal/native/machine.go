//go:build linux

package native

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
)

const (
	machinesFolder = "machines"
	// hubNumber is the control plane, whose network namespace also holds the bridge between the nodes.
	hubNumber = 0

	containerdSocket = "/run/containerd/containerd.sock"
)

// machine describes the control plane or a node. Its exported methods serve the templates.
type machine struct {
	State   cluster.State
	Options cluster.Options
	Tools   tools
	Number  int
}

func readMachine(folder string) (machine, error) {
	return readJSON[machine](filepath.Join(folder, "machine.json"))
}

func readJSON[T any](file string) (T, error) {
	var value T
	content, err := os.ReadFile(file)
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(content, &value)
	return value, err
}

func (m machine) Name() string {
	if m.Number == hubNumber {
		return "control-plane"
	}
	return fmt.Sprintf("node%d", m.Number)
}

func (m machine) Path(elem ...string) string {
	return m.State.Path(machinesFolder, m.Name(), filepath.Join(elem...))
}

func (m machine) Zone() string { return cluster.Zone(m.Number) }

func (m machine) Plans() []plan { return plansFor(m.Options) }

func (m machine) Primary() plan { return m.Plans()[0] }

// Kubeconfig works on the cluster's own network.
func (m machine) Kubeconfig() string { return m.hub().Path("kubeconfig") }

func (m machine) Workers() []machine {
	var nodes []machine
	for m.Number = 1; m.Number <= m.Options.Nodes; m.Number++ {
		nodes = append(nodes, m)
	}
	return nodes
}

func (m machine) hub() machine {
	m.Number = hubNumber
	return m
}

// prepare writes the machine's folder, which outlasts a power cycle.
func (m machine) prepare() error {
	if err := os.MkdirAll(m.Path(), 0o700); err != nil {
		return err
	}
	if err := renderFiles(m); err != nil {
		return err
	}
	return cluster.WriteJSON(m.Path("machine.json"), m)
}

// start creates the machine's first process, which waits until it is recorded, confined and connected.
// If this process dies before that, the machine sees its input close and exits.
func (m machine) start(connect func(pid int) error, files ...*os.File) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	output, err := openLog(m, "machine")
	if err != nil {
		return err
	}
	defer output.Close()

	first := exec.Command(self, MachineCommand, stageBoot, m.Path())
	first.Dir, first.Stdout, first.Stderr, first.ExtraFiles = m.Path(), output, output, files
	// The host's sbin is left out so that Kubernetes calls the pinned iptables.
	path := []string{m.Path("bin"), filepath.Join(m.Tools.Kubernetes, "bin"), m.Tools.runtimeProgram(""), "/usr/bin", "/bin"}
	first.Env = []string{"PATH=" + strings.Join(path, ":"), "HOME=" + m.Path()}
	first.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
	}
	release, err := first.StdinPipe()
	if err != nil {
		return err
	}
	defer release.Close()
	if err := first.Start(); err != nil {
		return fmt.Errorf("start %s in new namespaces: %w", m.Name(), err)
	}

	if err := m.confine(first.Process.Pid); err != nil {
		return fmt.Errorf("make the cgroups of %s: %w", m.Name(), err)
	}
	if err := connect(first.Process.Pid); err != nil {
		return fmt.Errorf("connect %s: %w", m.Name(), err)
	}
	_, err = release.Write([]byte{0})
	return err
}

// confine records the cgroups before it makes them, so that halt finds all that there is.
func (m machine) confine(pid int) error {
	init, err := identify(pid)
	if err != nil {
		return err
	}
	groups, err := planCgroups(fmt.Sprintf("valkeeper.%s.%s", m.State.Name, m.Name()))
	if err != nil {
		return err
	}
	if err := cluster.WriteJSON(m.Path(footprintFile), footprint{Init: init, Cgroups: groups}); err != nil {
		return err
	}
	return joinCgroups(groups, pid)
}

// pid returns the machine's first process, or cluster.ErrPoweredOff.
func (m machine) pid() (int, error) {
	trace, err := readFootprint(m.Path())
	if err != nil {
		return 0, err
	}
	if !trace.Init.alive() {
		return 0, fmt.Errorf("%s is %w", m.Name(), cluster.ErrPoweredOff)
	}
	return trace.Init.PID, nil
}

// plugIn starts a node.
func (m machine) plugIn() error {
	hubPID, err := m.hub().pid()
	if err != nil {
		return err
	}
	return m.start(func(pid int) error { return connectNode(hubPID, pid, m) })
}

// pullPlug cuts a node's link first, so that the sockets which the kill closes tell no peer.
func (m machine) pullPlug() error {
	hubPID, err := m.hub().pid()
	if err != nil {
		return err
	}
	return errors.Join(cutLink(hubPID, m.Name()), halt(m.Path()), removeLink(hubPID, m.Name()))
}

// ctr runs containerd's client against a node.
