// Package terminal is all that the plugin knows about terminals.
package terminal

import (
	"context"
	"io"
	"os"
	"time"

	"golang.org/x/term"
	"k8s.io/client-go/tools/remotecommand"
)

// Terminal is a stream that is a terminal.
type Terminal struct{ file *os.File }

// Reading returns the terminal that a stream comes from, if it does.
func Reading(stream io.Reader) (Terminal, bool) {
	file, isFile := stream.(*os.File)
	return Terminal{file}, isFile && term.IsTerminal(int(file.Fd()))
}

// Writing returns the terminal that a stream goes to, if it does.
func Writing(stream io.Writer) (Terminal, bool) {
	file, isFile := stream.(*os.File)
	return Terminal{file}, isFile && term.IsTerminal(int(file.Fd()))
}

// Capable returns the terminal that a stream goes to, if it does and that one understands escape sequences.
func Capable(stream io.Writer) (Terminal, bool) {
	t, ok := Writing(stream)
	return t, ok && os.Getenv("TERM") != "dumb" && enableEscapes(t.file)
}

// WantsColour reports whether what is written to a stream should be coloured.
func WantsColour(stream io.Writer) bool {
	_, capable := Capable(stream)
	return capable && os.Getenv("NO_COLOR") == ""
}

// Size returns the columns and rows, or the classic size for a terminal that does not say.
func (t Terminal) Size() (columns, rows int) {
	columns, rows, err := term.GetSize(int(t.file.Fd()))
	if err != nil || columns == 0 || rows == 0 {
		return 80, 24
	}
	return columns, rows
}

// MakeRaw passes every key on as it is typed, until restore is called.
func (t Terminal) MakeRaw() (restore func(), err error) {
	before, err := term.MakeRaw(int(t.file.Fd()))
	return func() { _ = term.Restore(int(t.file.Fd()), before) }, err
}

// Sizes tells a remote terminal of this one's size, and of each change until the context ends.
func (t Terminal) Sizes(ctx context.Context) remotecommand.TerminalSizeQueue {
	return &sizes{terminal: t, done: ctx.Done()}
}

type sizes struct {
	terminal Terminal
	done     <-chan struct{}
	last     remotecommand.TerminalSize
}

// Next polls, because Windows has no signal for a resize.
func (s *sizes) Next() *remotecommand.TerminalSize {
	for {
		columns, rows := s.terminal.Size()
		if now := (remotecommand.TerminalSize{Width: uint16(columns), Height: uint16(rows)}); now != s.last {
			s.last = now
			return &now
		}
		select {
		case <-s.done:
			return nil
		case <-time.After(250 * time.Millisecond):
		}
	}
}
