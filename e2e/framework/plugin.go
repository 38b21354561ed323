package framework

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// PluginFolder builds the plugin, and links to it the name that kubectl completes with.
var PluginFolder = sync.OnceValues(func() (string, error) {
	folder := filepath.Join(KubectlHome, "plugins")
	// A build from an empty cache can exceed the timeout of RunCommand.
	if out, err := exec.Command("go", "build", "-o", folder+"/", "../cmd/kubectl-valkey").CombinedOutput(); err != nil {
		return "", errors.Join(err, errors.New(string(out)))
	}
	return folder, os.Symlink("kubectl-valkey", filepath.Join(folder, "kubectl_complete-valkey"))
})

// WithPlugin is kubectl with the plugin on its PATH.
func WithPlugin(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	folder := Must(PluginFolder())(t)
	limit, cancel := context.WithTimeout(t.Context(), 2*Patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(limit, os.Getenv("VALKEEPER_KUBECTL"), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+Kubeconfig, "KUBECACHEDIR="+KubectlHome, "KUBERC=off", "TERM=xterm", "NO_COLOR=",
		"PATH="+folder+string(os.PathListSeparator)+os.Getenv("PATH"))
	return cmd
}

// PluginCommand is `kubectl valkey VERB` in the namespace.
func (ns *Namespace) PluginCommand(t testing.TB, verb string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := WithPlugin(t, slices.Concat([]string{"valkey", verb, "--namespace", ns.Name}, args)...)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+connections[ns.site].kubeconfig)
	return cmd
}

// PluginRun is how a run of the plugin ended.
type PluginRun struct {
	command, Stdout, Stderr string
	code                    int
}

// Plugin runs `kubectl valkey VERB` in the namespace to its end.
func (ns *Namespace) Plugin(t testing.TB, verb string, args ...string) PluginRun {
	t.Helper()
	return RunPlugin(t, ns.PluginCommand(t, verb, args...))
}

// RunPlugin runs the command to its end. A non-zero exit code does not fail the test.
func RunPlugin(t testing.TB, cmd *exec.Cmd) PluginRun {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return PluginRun{strings.Join(cmd.Args[1:], " "), stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Succeeds checks standard output against the patterns.
func (r PluginRun) Succeeds(t testing.TB, patterns ...string) PluginRun {
	t.Helper()
	r.ends(t, 0, r.Stdout, patterns)
	return r
}

// Fails checks standard error against the patterns.
func (r PluginRun) Fails(t testing.TB, patterns ...string) {
	t.Helper()
	r.ends(t, 1, r.Stderr, patterns)
}

func (r PluginRun) ends(t testing.TB, code int, text string, patterns []string) {
	t.Helper()
	if r.code != code {
		t.Fatalf("kubectl %s ended with %d, want %d:\n%s%s", r.command, r.code, code, r.Stdout, r.Stderr)
	}
	for _, pattern := range patterns {
		Require(t, Matches("the output of kubectl "+r.command, text, pattern))
	}
}

// Transcript is the output of a program that still runs.
type Transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

// Write implements io.Writer.
func (s *Transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

// String returns the output so far.
func (s *Transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// Await waits until the output matches the pattern.
func (s *Transcript) Await(t testing.TB, pattern string) {
	t.Helper()
	Eventually(t, "the plugin's output", func() error { return Matches("it", s.String(), pattern) })
}

// StartPlugin runs the plugin until interrupt is called, which returns its exit code.
func StartPlugin(t testing.TB, cmd *exec.Cmd) (output *Transcript, interrupt func() int) {
	t.Helper()
	output = new(Transcript)
	cmd.Stdout, cmd.Stderr = output, output
	Require(t, cmd.Start())
	return output, func() int {
		Require(t, cmd.Process.Signal(os.Interrupt))
		_ = cmd.Wait() // The exit code says it all.
		return cmd.ProcessState.ExitCode()
	}
}
