package toolchain

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"valkeeper.dev/valkeeper/hack/internal/cache"
)

// launcher is a script that runs a program of a newer Debian than the machine's, with that release's own libraries.
type launcher struct {
	Name   string
	Bundle Bundle
	// Program is a path in the bundle, and As is the name that the program sees as its own.
	Program, As string
}

// Install implements Bundle.
func (l launcher) Install(ctx context.Context, store cache.Dir) (string, error) {
	root, err := l.Bundle.Install(ctx, store)
	if err != nil {
		return "", err
	}
	return store.Ensure(ctx, folderName(l.Name, []string{root, l.Program, l.As}), func(dir string) error {
		loaders, err := filepath.Glob(filepath.Join(root, "usr/lib/*-linux-gnu/ld-linux-*.so.*"))
		if err != nil {
			return err
		}
		if len(loaders) == 0 {
			return fmt.Errorf("find the dynamic loader in %s: %w", root, fs.ErrNotExist)
		}
		script := fmt.Sprintf("#!/bin/sh\nexec %s --library-path %s --argv0 %s %s \"$@\"\n",
			quote(loaders[0]), quote(strings.Join(LibraryDirs(root), ":")), quote(l.As), quote(filepath.Join(root, l.Program)))
		if err := os.Mkdir(filepath.Join(dir, "bin"), 0o755); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, "bin", l.Name), []byte(script), 0o755)
	})
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
