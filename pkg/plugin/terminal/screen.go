package terminal

import (
	"fmt"
	"io"
	"strings"
)

const (
	// The alternate screen keeps redraws out of the scrollback. The cursor is hidden on it.
	enterScreen = "\x1b[?1049h\x1b[?25l"
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[K"
	clearBelow  = "\x1b[J"
	// Lines are cut at the edge while a frame is drawn, so that each takes one row.
	noWrap, wrap = "\x1b[?7l", "\x1b[?7h"
)

// Screen shows one frame after another in the same place.
type Screen struct {
	terminal Terminal
	last     string
}

// Screen takes over the terminal from the first Draw until Close.
func (t Terminal) Screen() *Screen { return &Screen{terminal: t} }

// Draw replaces what is on the screen.
func (s *Screen) Draw(frame string) error {
	start := home
	if s.last == "" {
		start = enterScreen + home
	}
	s.last = frame
	_, rows := s.terminal.Size()
	_, err := io.WriteString(s.terminal.file, start+noWrap+clearLine+strings.Join(crop(frame, rows), "\n"+clearLine)+"\n"+clearBelow+wrap)
	return err
}

// Close gives the terminal back, with the last frame on it in full.
func (s *Screen) Close() {
	if s.last != "" {
		_, _ = io.WriteString(s.terminal.file, leaveScreen+s.last) // There is nowhere left to report a failure.
	}
}

// crop returns the lines that fit above a row for the cursor.
func crop(frame string, rows int) []string {
	lines := strings.Split(strings.TrimSuffix(frame, "\n"), "\n")
	if len(lines) < rows {
		return lines
	}
	shown := max(rows-2, 0)
	return append(lines[:shown], fmt.Sprintf("… and %d more lines", len(lines)-shown))
}
