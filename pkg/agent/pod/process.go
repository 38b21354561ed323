package pod

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// Process is a running valkey-server.
type Process struct {
	cmd  *exec.Cmd
	tail tail
	// oomKills is the cgroup's count from before the start.
	cgroup   Cgroup
	oomKills int64
	// Done is closed when the process has ended.
	Done chan struct{}
	// Logged is raised when it has printed something.
	Logged Signal
}

// Start runs the server and copies its output to out.
func (p Pod) Start(out io.Writer, args ...string) (*Process, error) {
	process := &Process{cmd: exec.Command(p.Server, args...), Done: make(chan struct{})} // It must outlive any context.
	process.Logged = NewSignal()
	process.tail.logged = process.Logged
	process.cgroup = OwnCgroup()
	process.oomKills = process.cgroup.OOMKills()
	process.cmd.Stdout = io.MultiWriter(&process.tail, out)
	process.cmd.Stderr = process.cmd.Stdout
	// A child that saves a snapshot can outlive the server and keep its output open.
	process.cmd.WaitDelay = 20 * time.Millisecond
	if err := process.cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting the server: %w", err)
	}
	go func() {
		_ = process.cmd.Wait() // Outcome reads the same from the process state.
		close(process.Done)
	}()
	return process, nil
}

// ServerVersion asks the server program for its version.
func (p Pod) ServerVersion(ctx context.Context) (protocol.ServerVersion, error) {
	output, err := exec.CommandContext(ctx, p.Server, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("spec.image must hold Valkey 8.0 or later: %w", err)
	}
	version := valkey.ParseVersion(string(output))
	if version.Major() < 8 {
		return "", fmt.Errorf("spec.image must hold Valkey 8.0 or later, not %s", version)
	}
	return version, nil
}

// Stop asks the server to shut down and waits until it has.
func (p *Process) Stop() { p.end(syscall.SIGTERM) }

// Kill ends the server at once.
func (p *Process) Kill() { p.end(syscall.SIGKILL) }

func (p *Process) end(signal syscall.Signal) {
	p.Signal(signal)
	<-p.Done
}

// Signal sends the server a signal, and does not wait.
func (p *Process) Signal(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // It fails only if the process has ended already.
}

// Outcome says how a process that is Done ended.
func (p *Process) Outcome() string {
	if !p.OOMKilled() {
		return p.cmd.ProcessState.String()
	}
	if limit := p.cgroup.Limit(); limit != 0 {
		return fmt.Sprintf("OOMKilled, out of memory under a limit of %d MiB: raise spec.resources.limits.memory", limit>>20)
	}
	return "OOMKilled, since its node is out of memory: set spec.resources"
}

// OOMKilled reports whether the kernel killed a process that is Done for want of memory.
func (p *Process) OOMKilled() bool { return !p.GaveUp() && p.cgroup.OOMKills() > p.oomKills }

// GaveUp reports whether a process that is Done exited by its own choice, not by a signal.
func (p *Process) GaveUp() bool { return p.cmd.ProcessState.Exited() }

// Output returns the last of what the process printed.
func (p *Process) Output() string {
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	return string(p.tail.bytes)
}

// SyncComplaint returns the server's last warning about its link to a primary, and when it printed that.
func (p *Process) SyncComplaint() (string, time.Time) {
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	return p.tail.syncComplaint, p.tail.complainedAt
}

// Panic returns the reason that the server gave for aborting, or "".
func (p *Process) Panic() string {
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	return p.tail.panicked
}

// MissingModule returns the server's words about a module that its data needs, or "". A long report follows them.
func (p *Process) MissingModule() string {
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	return p.tail.missingModule
}

const tailSize = 4096

type tail struct {
	mu     sync.Mutex
	bytes  []byte
	logged Signal

	syncComplaint string
	complainedAt  time.Time
	panicked      string
	missingModule string
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.bytes = append(t.bytes, p...)
	if complaint := valkey.SyncComplaint(string(p)); complaint != "" {
		t.syncComplaint, t.complainedAt = complaint, time.Now()
	}
	t.panicked = cmp.Or(t.panicked, valkey.Panic(string(p)))
	t.missingModule = cmp.Or(t.missingModule, valkey.MissingModule(string(t.bytes)))
	t.bytes = t.bytes[max(0, len(t.bytes)-tailSize):]
	t.logged.Raise()
	return len(p), nil
}

// HasEnded reports whether Done is closed.
func (p *Process) HasEnded() bool {
	select {
	case <-p.Done:
		return true
	default:
		return false
	}
}
