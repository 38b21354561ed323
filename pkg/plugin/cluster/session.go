package cluster

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/tools/remotecommand"

	"valkeeper.dev/valkeeper/pkg/agent/console/wire"
	"valkeeper.dev/valkeeper/pkg/plugin/terminal"
)

// Session runs valkey-cli in a pod, on a terminal if the caller is at one. Otherwise it is given the caller's input only
// if readsInput is true.
func (c *Cluster) Session(ctx context.Context, pod string, login wire.Login, local genericiooptions.IOStreams, readsInput bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	remoteInput, sending := io.Pipe()
	defer sending.Close()
	output := &promptWatcher{out: local.Out, prompted: make(chan struct{})}
	streams := remotecommand.StreamOptions{Stdin: remoteInput, Stdout: output, Stderr: local.ErrOut}

	send := func() error { return wire.WriteInput(sending, local.In) }
	keyboard, typing := terminal.Reading(local.In)
	if screen, showing := terminal.Writing(local.Out); typing && showing {
		restore, err := keyboard.MakeRaw()
		if err != nil {
			return err
		}
		defer restore()
		terminal.Capable(local.Out) // valkey-cli edits its line with escape sequences.
		streams.Tty, streams.Stderr, streams.TerminalSizeQueue = true, nil, screen.Sizes(ctx)
		send = func() error { _, err := io.Copy(sending, local.In); return err }
	} else if !readsInput {
		local.In = strings.NewReader("")
	}

	go func() {
		select {
		case <-ctx.Done():
		case <-output.prompted:
			if login.Write(sending) != nil || send() != nil {
				_ = sending.Close() // The agent then ends valkey-cli, which must not take half the input for all of it.
			}
		}
	}()
	err := c.Console(ctx, pod, wire.CommandCLI, streams)
	if _, exited := ExitCode(err); exited {
		if said, prompted := output.preamble(); !prompted && said != "" {
			return fmt.Errorf("%s: %s", pod, said)
		}
	}
	return err
}

// promptWatcher passes on what follows the agent's prompt. A terminal in the pod would echo a login sent before that.
type promptWatcher struct {
	out      io.Writer
	prompted chan struct{}

	mu     sync.Mutex
	before []byte
	seen   bool
}

func (w *promptWatcher) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seen {
		return w.out.Write(p)
	}
	w.before = append(w.before, p...)
	var after []byte
	if _, after, w.seen = bytes.Cut(w.before, []byte(wire.Prompt)); !w.seen {
		return len(p), nil
	}
	close(w.prompted)
	_, err := w.out.Write(after)
	return len(p), err
}

// preamble is what came in place of the prompt: on a terminal, the agent's reason for giving up.
func (w *promptWatcher) preamble() (said string, prompted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.TrimSpace(string(w.before)), w.seen
}
