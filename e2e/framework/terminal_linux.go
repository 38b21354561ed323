package framework

import (
	"io"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

// OnTerminal starts a command on a pseudo-terminal, and returns its keyboard and its screen.
func OnTerminal(t testing.TB, cmd *exec.Cmd) (keyboard io.Writer, screen *Transcript) {
	t.Helper()
	outer := Must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))(t)
	t.Cleanup(func() { outer.Close() })
	fd := int(outer.Fd())
	Require(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	Require(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 50, Col: 160}))
	inner := Must(os.OpenFile("/dev/pts/"+strconv.Itoa(Must(unix.IoctlGetInt(fd, unix.TIOCGPTN))(t)), os.O_RDWR|unix.O_NOCTTY, 0))(t)
	defer inner.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = inner, inner, inner
	Require(t, cmd.Start())
	screen = new(Transcript)
	go func() { _, _ = io.Copy(screen, outer) }() // It fails when the command has closed its end.
	return outer, screen
}
