// Package toolchain installs pinned programs from conda-forge, Debian and Go modules into the cache, on first use.
// It changes nothing else on the machine.
package toolchain

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"strings"

	"valkeeper.dev/valkeeper/hack/internal/cache"
)

// Bundle is a set of packages that is installed into one folder.
type Bundle interface {
	// Install returns the bundle's folder, filling it if need be.
	Install(ctx context.Context, store cache.Dir) (string, error)
}

// MissingError reports a program that the user has to install.
type MissingError struct {
	Program string
	Purpose string
}

func (e *MissingError) Error() string {
	return fmt.Sprintf("install %s and put it on PATH: it is needed to %s", e.Program, e.Purpose)
}

// UnknownError reports a request for something that has no pin.
type UnknownError struct {
	What  string
	Name  string
	Known []string
}

func (e *UnknownError) Error() string {
	return fmt.Sprintf("unknown %s %q: choose from %s", e.What, e.Name, strings.Join(e.Known, ", "))
}

// Tool returns the path of a pinned program. Without micromamba, a copy on PATH serves instead.
func Tool(ctx context.Context, store cache.Dir, name string) (string, error) {
	bundle, err := lookUp("tool", name, tools)
	if err != nil {
		return "", err
	}
	dir, err := bundle.Install(ctx, store)
	if _, missing := errors.AsType[*MissingError](err); missing {
		if path, lookErr := exec.LookPath(name); lookErr == nil {
			log.Printf("micromamba is missing, so using %s instead of the pinned %s", path, name)
			return path, nil
		}
	}
	if err != nil {
		return "", err
	}
	if _, debian := bundle.(Debian); debian {
		dir = filepath.Join(dir, "usr")
	}
	if tool, ok := bundle.(renamed); ok {
		name = tool.Program
	}
	return filepath.Join(dir, "bin", name), nil
}

// renamed is a tool whose name is not that of its program.
type renamed struct {
	Bundle
	Program string
}

// folderName changes with the pins, so that a new pin never meets an old install.
func folderName(name string, pins []string) string {
	sum := sha256.Sum256([]byte(strings.Join(pins, " ")))
	return fmt.Sprintf("%s-%x", name, sum[:4])
}
