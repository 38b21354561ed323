// Package cache locates and guards the files that the tooling keeps outside the checkout.
package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Dir is the folder that holds installed tools, built images and the state of clusters.
type Dir string

// Default returns the folder for the current user.
func Default() (Dir, error) {
	// Root's home is closed to the user behind sudo, who needs kubectl and the kubeconfig.
	if runtime.GOOS == "linux" && os.Geteuid() == 0 {
		return "/var/cache/valkeeper", nil
	}
	base, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find the cache folder: %w", err)
	}
	return Dir(filepath.Join(base, "valkeeper")), nil
}

// Path names a file below the folder.
func (d Dir) Path(elem ...string) string {
	return filepath.Join(append([]string{string(d)}, elem...)...)
}

// Lock waits until this process alone holds the named lock. The kernel releases it if the process dies.
func (d Dir) Lock(ctx context.Context, name string) (unlock func(), err error) {
	if err := os.MkdirAll(d.Path("locks"), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(d.Path("locks", name), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	for {
		// A blocking flock could not be cancelled.
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return unlock, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			unlock()
			return nil, fmt.Errorf("lock %s: %w", name, err)
		}
		select {
		case <-ctx.Done():
			unlock()
			return nil, ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Ensure returns the named folder, calling fill unless an earlier call completed it.
// The folder is filled in place because conda environments cannot be moved.
func (d Dir) Ensure(ctx context.Context, name string, fill func(dir string) error) (string, error) {
	dir := d.Path("installs", name)
	marker := filepath.Join(dir, ".complete")
	unlock, err := d.Lock(ctx, "install-"+name)
	if err != nil {
		return "", err
	}
	defer unlock()

	if _, err := os.Stat(marker); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", errors.Join(err, os.RemoveAll(dir))
	}
	return dir, os.WriteFile(marker, nil, 0o644)
}
