// Package command runs other programs and keeps what they said when they fail.
package command

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// Error reports a program that could not start or did not succeed.
type Error struct {
	Args   []string
	Stderr string
	Err    error
}

func (e *Error) Error() string {
	return strings.TrimSpace(fmt.Sprintf("%s: %v\n%s", strings.Join(e.Args, " "), e.Err, e.Stderr))
}

func (e *Error) Unwrap() error { return e.Err }

// Output runs cmd and returns its standard output.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", &Error{Args: cmd.Args, Stderr: stderr.String(), Err: err}
	}
	return stdout.String(), nil
}

// Run runs a program for its effect.
func Run(ctx context.Context, program string, args ...string) error {
	return Feed(ctx, "", program, args...)
}

// Feed runs a program with input as its standard input.
func Feed(ctx context.Context, input, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin = strings.NewReader(input)
	_, err := Output(cmd)
	return err
}
