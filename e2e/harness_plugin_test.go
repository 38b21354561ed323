package e2e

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

// pluginFolder builds the plugin, and links to it the name that kubectl completes with.
var pluginFolder = sync.OnceValues(func() (string, error) {
	folder := filepath.Join(kubectlHome, "plugins")
	// Not runCommand, whose limit a build from an empty cache can pass.
	if out, err := exec.Command("go", "build", "-o", folder+"/", "../cmd/kubectl-valkey").CombinedOutput(); err != nil {
		return "", errors.Join(err, errors.New(string(out)))
	}
	return folder, os.Symlink("kubectl-valkey", filepath.Join(folder, "kubectl_complete-valkey"))
})

// withPlugin is kubectl with the plugin on its PATH.
func withPlugin(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	folder := must(pluginFolder())(t)
	limit, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(limit, os.Getenv("VALKEEPER_KUBECTL"), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "KUBECACHEDIR="+kubectlHome, "KUBERC=off", "TERM=xterm", "NO_COLOR=",
		"PATH="+folder+string(os.PathListSeparator)+os.Getenv("PATH"))
	return cmd
}

// pluginCommand is `kubectl valkey VERB` in the namespace.
func (ns *namespace) pluginCommand(t testing.TB, verb string, args ...string) *exec.Cmd {
	t.Helper()
	return withPlugin(t, slices.Concat([]string{"valkey", verb, "--namespace", ns.name}, args)...)
}

// pluginRun is how a run of the plugin ended.
type pluginRun struct {
	command, stdout, stderr string
	code                    int
}

func (ns *namespace) plugin(t testing.TB, verb string, args ...string) pluginRun {
	t.Helper()
	return runPlugin(t, ns.pluginCommand(t, verb, args...))
}

func runPlugin(t testing.TB, cmd *exec.Cmd) pluginRun {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return pluginRun{strings.Join(cmd.Args[1:], " "), stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// succeeds checks standard output against the patterns.
func (r pluginRun) succeeds(t testing.TB, patterns ...string) pluginRun {
	t.Helper()
	r.ends(t, 0, r.stdout, patterns)
	return r
}

// fails checks standard error against the patterns.
func (r pluginRun) fails(t testing.TB, patterns ...string) {
	t.Helper()
	r.ends(t, 1, r.stderr, patterns)
}

func (r pluginRun) ends(t testing.TB, code int, text string, patterns []string) {
	t.Helper()
	if r.code != code {
		t.Fatalf("kubectl %s ended with %d, want %d:\n%s%s", r.command, r.code, code, r.stdout, r.stderr)
	}
	for _, pattern := range patterns {
		require(t, matches("the output of kubectl "+r.command, text, pattern))
	}
}

// transcript is the output of a program that still runs.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *transcript) await(t testing.TB, pattern string) {
	t.Helper()
	eventually(t, "the plugin's output", func() error { return matches("it", s.String(), pattern) })
}

// startPlugin runs the plugin until interrupt is called, which returns its exit code.
func startPlugin(t testing.TB, cmd *exec.Cmd) (output *transcript, interrupt func() int) {
	t.Helper()
	output = new(transcript)
	cmd.Stdout, cmd.Stderr = output, output
	require(t, cmd.Start())
	return output, func() int {
		require(t, cmd.Process.Signal(os.Interrupt))
		_ = cmd.Wait() // The exit code says it all.
		return cmd.ProcessState.ExitCode()
	}
}
