package e2e

import (
	"io"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

// onTerminal starts a command on a pseudo-terminal, and returns its keyboard and its screen.
func onTerminal(t testing.TB, cmd *exec.Cmd) (keyboard io.Writer, screen *transcript) {
	t.Helper()
	outer := must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))(t)
	t.Cleanup(func() { outer.Close() })
	fd := int(outer.Fd())
	require(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	require(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 50, Col: 160}))
	inner := must(os.OpenFile("/dev/pts/"+strconv.Itoa(must(unix.IoctlGetInt(fd, unix.TIOCGPTN))(t)), os.O_RDWR|unix.O_NOCTTY, 0))(t)
	defer inner.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = inner, inner, inner
	require(t, cmd.Start())
	screen = new(transcript)
	go func() { _, _ = io.Copy(screen, outer) }() // It fails when the command has closed its end.
	return outer, screen
}
