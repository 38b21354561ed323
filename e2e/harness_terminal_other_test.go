//go:build !linux

package e2e

import (
	"io"
	"os/exec"
	"testing"
)

func onTerminal(t testing.TB, _ *exec.Cmd) (keyboard io.Writer, screen *transcript) {
	t.Skip("the tests open a pseudo-terminal only on Linux")
	return nil, nil
}
