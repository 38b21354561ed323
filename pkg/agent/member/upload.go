package member

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/internal/agent/loop"
	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func pipePath(p pod.Pod) string { return filepath.Join(p.RunDir, "snapshot.pipe") }

// upload is a snapshot on its way from the restore's Job to the server.
type upload struct {
	*agent
	tell func(membercore.UploadStep) error
}

// receive takes a snapshot, and answers once the server has loaded it. The server reads it from a pipe as it comes.
func (a *agent) receive(ctx context.Context, load protocol.Load, snapshot io.Reader) error {
	u := upload{a, func(step membercore.UploadStep) error {
		_, err := loop.Ask[membercore.Upload, struct{}](context.WithoutCancel(ctx), a.Loop, membercore.Upload{Step: step, Load: load})
		return err
	}}
	if err := u.tell(membercore.UploadBegins); err != nil {
		return err
	}
	pipe := pipePath(a.server.Pod)
	defer func() { _ = os.Remove(pipe) }()
	// Some volumes, such as SMB shares, have no links.
	if syscall.Mkfifo(pipe, 0o600) != nil || a.server.dir.LinkIncoming(pipe) != nil {
		return u.storeFirst(snapshot)
	}
	return u.stream(snapshot, pipe)
}

// end tells the core how the upload ended, which it cannot refuse.
func (u upload) end(err error) {
	if err == nil {
		_ = u.tell(membercore.UploadEnded)
		return
	}
	_ = u.server.dir.Remove(volume.ReceivedFile) // It only takes up space.
	_ = u.tell(membercore.UploadFailed)
}

func (u upload) storeFirst(snapshot io.Reader) error {
	err := u.server.dir.Receive(snapshot)
	if err == nil {
		err = u.server.dir.Rename(volume.ReceivedFile, volume.IncomingFile)
	}
	if u.end(err); err != nil {
		return err
	}
	return u.tell(membercore.UploadReadable)
}

// stream reads to the end even if the server gives up, so that the Job can say whether the file was at fault.
func (u upload) stream(snapshot io.Reader, pipe string) error {
	earlier, loaded := u.server.process.Load(), make(chan error, 1)
	go func() { loaded <- u.tell(membercore.UploadReadable) }()
	toServer, err := openOnceRead(pipe, func() bool {
		process := u.server.process.Load()
		return len(loaded) > 0 || process != earlier && process.HasEnded()
	})
	if len(loaded) > 0 {
		return <-loaded
	}
	if err == nil {
		// The server opens the snapshot again when it has loaded it, and would wait for a writer.
		err = os.Remove(pipe)
	}
	if err == nil {
		err = u.copy(snapshot, toServer)
	}
	if toServer != nil {
		_ = toServer.Close()
	}
	u.end(err)
	return cmp.Or(err, <-loaded)
}

func (u upload) copy(snapshot io.Reader, toServer *os.File) error {
	buffered := bufio.NewWriterSize(untilGone{toServer}, 256<<10)
	snapshot = io.TeeReader(snapshot, buffered)
	var err error
	if u.Bundles.Current().Persistent {
		err = u.server.dir.Receive(snapshot)
	} else {
		_, err = io.Copy(io.Discard, snapshot)
	}
	return errors.Join(err, buffered.Flush())
}

// openOnceRead returns the writing end of a pipe, or nil if no reader will come.
func openOnceRead(pipe string, isInVain func() bool) (*os.File, error) {
	const poll = 5 * time.Millisecond
	for !isInVain() {
		descriptor, err := syscall.Open(pipe, syscall.O_WRONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
		if errors.Is(err, syscall.ENXIO) {
			time.Sleep(poll)
			continue
		} else if err != nil {
			return nil, err
		}
		// The server reads a page at a time, and each would otherwise wake a goroutine.
		err = syscall.SetNonblock(descriptor, false)
		return os.NewFile(uintptr(descriptor), pipe), err
	}
	return nil, nil //nolint:nilnil // The server's own complaint is the error.
}

// untilGone drops what a server that has stopped reading cannot take.
type untilGone struct{ pipe *os.File }

func (g untilGone) Write(p []byte) (int, error) {
	_, _ = g.pipe.Write(p) // A server that lacks bytes fails by itself.
	return len(p), nil
}
