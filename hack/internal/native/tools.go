//go:build linux

package native

import (
	"context"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"valkeeper.dev/valkeeper/hack/internal/cache"
	"valkeeper.dev/valkeeper/hack/internal/nodeimage"
	"valkeeper.dev/valkeeper/hack/internal/toolchain"
)

// tools locates what machines run.
type tools struct {
	Kubernetes string
	Runtime    string
	Kubectl    string
	Pause      string
	// Loader runs a program of Runtime on that bundle's libraries instead of the host's.
	Loader string
}

func installTools(ctx context.Context, store cache.Dir) (tools, error) {
	var t tools
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if t.Kubernetes, err = toolchain.Kubernetes.Install(ctx, store); err != nil {
			return err
		}
		t.Kubectl, err = toolchain.Tool(ctx, store, "kubectl")
		return err
	})
	group.Go(func() (err error) {
		if t.Runtime, err = toolchain.Runtime.Install(ctx, store); err != nil {
			return err
		}
		if t.Pause, err = nodeimage.Pause(ctx, store); err != nil {
			return err
		}
		t.Loader, err = nodeimage.Loader(filepath.Join(t.Runtime, "usr/sbin/nft"), toolchain.LibraryDirs(t.Runtime))
		return err
	})
	err := group.Wait()
	return t, err
}

// LibraryPath is the search path for Loader.
func (t tools) LibraryPath() string { return strings.Join(toolchain.LibraryDirs(t.Runtime), ":") }

func (t tools) runtimeProgram(name string) string { return filepath.Join(t.Runtime, "usr/bin", name) }
