package volume

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// Dir is the Disk at a path.
type Dir string

func (d Dir) path(name string) string { return filepath.Join(string(d), name) }

// Read implements Disk.
func (d Dir) Read(name string) ([]byte, error) { return os.ReadFile(d.path(name)) }

// Write implements Disk.
func (d Dir) Write(name string, content []byte) error { return pod.WriteFile(d.path(name), content) }

// Flush implements Disk.
func (d Dir) Flush(name string) error {
	return filepath.WalkDir(d.path(name), func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			err = flush(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // The server deletes the files that a rewrite has replaced.
		}
		return err
	})
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Has implements Disk.
func (d Dir) Has(name string) bool {
	_, err := os.Stat(d.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// ModTime implements Disk.
func (d Dir) ModTime(name string) (latest time.Time) {
	_ = filepath.Walk(d.path(name), func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.ModTime().After(latest) {
			latest = info.ModTime()
		}
		return nil // What cannot be read has no time.
	})
	return latest
}

// Remove implements Disk.
func (d Dir) Remove(name string) error { return os.RemoveAll(d.path(name)) }

// Rename implements Disk.
func (d Dir) Rename(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(d.path(to)), 0o770); err != nil {
		return err
	}
	return os.Rename(d.path(from), d.path(to))
}

// SnapshotHeader implements Disk.
func (d Dir) SnapshotHeader() valkey.SnapshotHeader {
	if info, err := os.Stat(d.path(SnapshotFile)); err != nil || !info.Mode().IsRegular() {
		return valkey.SnapshotHeader{} // What is read from a pipe, the server would lack.
	}
	file, err := os.Open(d.path(SnapshotFile))
	if err != nil {
		return valkey.SnapshotHeader{}
	}
	defer func() { _ = file.Close() }()
	start, _ := io.ReadAll(io.LimitReader(file, valkey.SnapshotHeaderSize))
	header, _ := valkey.ParseSnapshotHeader(start)
	return header
}

// TruncateAOF implements Disk.
func (d Dir) TruncateAOF() bool {
	check := func(args ...string) error {
		cmd := exec.Command("valkey-check-aof", append(args, d.path(AOFManifest))...)
		cmd.Stdin, cmd.Stdout = strings.NewReader("y\n"), os.Stdout
		return cmd.Run()
	}
	return check() != nil && check("--fix") == nil
}

// RemoveTemporaryFiles deletes what a server that was killed had half written. No server may be running.
func (d Dir) RemoveTemporaryFiles() {
	for _, pattern := range []string{"temp-*", AOFDir + "/temp-*"} {
		paths, _ := filepath.Glob(d.path(pattern)) // The patterns are well formed.
		for _, path := range paths {
			_ = os.Remove(path) // It only takes up space.
		}
	}
}

// Receive stores a snapshot as ReceivedFile.
func (d Dir) Receive(snapshot io.Reader) error {
	file, err := os.OpenFile(d.path(ReceivedFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o660)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(struct{ io.Writer }{file}, 256<<10)
	_, err = buffered.ReadFrom(snapshot)
	return errors.Join(err, buffered.Flush(), file.Sync(), file.Close())
}

// LinkIncoming makes IncomingFile a link to a path.
func (d Dir) LinkIncoming(target string) error {
	return errors.Join(d.Remove(IncomingFile), os.Symlink(target, d.path(IncomingFile)))
}

// Used returns the size of all its files.
func (d Dir) Used() (size int64) {
	_ = filepath.Walk(string(d), func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return nil // A file that has just been deleted takes no room.
	})
	return size
}
