//go:build !linux

package framework

import (
	"io"
	"os/exec"
	"testing"
)

// OnTerminal skips the test, because pseudo-terminals are opened only on Linux.
func OnTerminal(t testing.TB, _ *exec.Cmd) (keyboard io.Writer, screen *Transcript) {
	t.Skip("the tests open a pseudo-terminal only on Linux")
	return nil, nil
}
