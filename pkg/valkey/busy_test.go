package valkey

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"
)

func TestPinnedConnectionOutlastsABusyServer(t *testing.T) {
	other := running(t, map[string]string{"busy-reply-threshold": "500"})
	pinned := Connect(Target{Network: "unix", Address: "sock", Pinned: true})
	t.Cleanup(pinned.Close)
	must(t, pinned.SetOptions(t.Context(), map[string]string{"maxclients": "1"})) // Neither could connect again.

	script := make(chan error, 1)
	go func() { script <- other.run(t.Context(), "EVAL", "while true do end", "0") }()
	for err := error(nil); !errors.Is(err, ErrBusy); {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		_, err = pinned.Info(ctx)
		cancel()
		if err != nil && !errors.Is(err, ErrBusy) && !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
	}
	if wait, waiting := pinned.Waiting(); !waiting || !errors.Is(wait.Refusal, ErrBusy) {
		t.Errorf("the wait is %+v", wait)
	}
	must(t, pinned.KillScript(t.Context()))
	if err := <-script; err == nil {
		t.Error("the script was not killed")
	}
	_, err := pinned.Info(t.Context())
	if _, waiting := pinned.Waiting(); err != nil || waiting {
		t.Errorf("afterwards it is waiting: %v, with %v", waiting, err)
	}
	if _, err := Connect(pinned.target).Info(t.Context()); err == nil {
		t.Error("there was room for another connection")
	}
}

func TestComplaintIsFoundInEveryLogFormat(t *testing.T) {
	for _, format := range []string{"legacy", "json", "logfmt"} {
		t.Run(format, func(t *testing.T) {
			_, output := boot(t, serverBinary(t), map[string]string{"log-format": format, "aclfile": "no-such-file"})
			if complaint := Complaint(output); !strings.Contains(complaint, "no-such-file") || strings.Contains(complaint, "pid") {
				t.Errorf("the complaint is %q, of:\n%s", complaint, output)
			}
		})
	}
}

func TestFailedPollDoesNotEndAMove(t *testing.T) {
	if done, err := Connect(Target{Network: "unix", Address: "no-such-socket"}).ExportDone(t.Context()); done || err == nil {
		t.Errorf("the move is done: %v, with %v", done, err)
	}
}

type emptyWrites int

func (n *emptyWrites) Write(p []byte) (int, error) {
	if len(p) == 0 {
		*n++
	}
	return io.Discard.Write(p)
}

func TestSnapshotShowsLifeWhileItWaitsBehindARewrite(t *testing.T) {
	conn := running(t, map[string]string{"rdb-key-save-delay": "2500000", "repl-diskless-sync-delay": "0"})
	must(t, errors.Join(conn.run(t.Context(), "SET", "key", "value"), conn.RewriteAOF(t.Context())))
	must(t, conn.SetOptions(t.Context(), map[string]string{"rdb-key-save-delay": "0"}))
	var signs emptyWrites
	must(t, Snapshot(t.Context(), Target{Network: "unix", Address: "sock", Username: "default", Password: "any"}, "9.1.0", &signs))
	if signs == 0 {
		t.Error("nothing showed that the server was alive")
	}
}
