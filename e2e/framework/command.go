package framework

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// CommandTimeout leaves time for the slowest command, which downloads a Valkey release.
const CommandTimeout = 5 * time.Minute

// RunCommand runs a program and returns its standard output. An error includes its standard error.
func RunCommand(program string, args ...string) (string, error) {
	return runWithInput("", program, args...)
}

func runWithInput(input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, CommandTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, &stderr)
	}
	return string(out), nil
}

// Kubectl runs kubectl against the test cluster.
func Kubectl(args ...string) (string, error) { return KubectlWithInput("", args...) }

// KubectlWithInput is Kubectl with text on standard input.
func KubectlWithInput(input string, args ...string) (string, error) {
	return firstSite.kubectl(input, args...)
}

func (s site) kubectl(input string, args ...string) (string, error) {
	global := []string{"--kubeconfig", connections[s].kubeconfig, "--cache-dir", KubectlHome}
	return runWithInput(input, os.Getenv("VALKEEPER_KUBECTL"), append(global, args...)...)
}

// TestCluster runs the testcluster program and returns its output.
func TestCluster(t testing.TB, args ...string) string {
	t.Helper()
	return Must(RunCommand(os.Getenv("VALKEEPER_TESTCLUSTER"), args...))(t)
}
