// Package pod is what the agents of data members and of Sentinels have in common: the bundle, the child process, the
// links to peers and the HTTP interface.
package pod

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Pod is where an agent runs.
type Pod struct {
	Name string
	// Namespace is empty in a pod whose template is older than its agent.
	Namespace string
	// IPs holds one address of each family that the pod has.
	IPs []string
	// DataDir is the server's volume, RunDir lasts as long as the pod, and BundleDir is the mounted Secret.
	DataDir, RunDir, BundleDir string
	Storage                    protocol.Storage
	// Server is the path of valkey-server.
	Server string
	Log    *zap.Logger
}

// Install copies the running program into a folder, which is how the agent gets into the stock Valkey image.
func Install(dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	source, err := os.Open(self)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(filepath.Join(dir, filepath.Base(self)), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// WriteFile replaces a file so that a crash or power cut leaves either the old content or the new.
func WriteFile(path string, content []byte) error {
	temporary := path + ".tmp"
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o660)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	if err := os.Rename(temporary, path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Signal wakes a loop. Signals that come while the loop is busy count as one.
type Signal chan struct{}

// NewSignal returns a signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
