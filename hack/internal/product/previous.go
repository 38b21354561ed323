package product

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"valkeeper.dev/valkeeper/hack/internal/cache"
	"valkeeper.dev/valkeeper/hack/internal/command"
)

// previousCommit is the release that the upgrade test starts from, and whose exported Go names must keep working.
const previousCommit = "c389750f29176268a8865983339673cf7243ec0c"

// ErrNoHistory means that the checkout is shallow, or is not one of git.
var ErrNoHistory = errors.New("the git history does not reach the previous release")

// PreviousRelease returns the abbreviated commit of the previous release.
func PreviousRelease() string { return previousCommit[:7] }

func checkHistory(ctx context.Context) error {
	if err := command.Run(ctx, "git", "cat-file", "-e", previousCommit+"^{commit}"); err != nil {
		return fmt.Errorf("%w: %w", ErrNoHistory, err)
	}
	return nil
}

// Previous returns an archive of the operator's image at previousCommit, which is built once for each machine.
func Previous(ctx context.Context, store cache.Dir) (string, error) {
	if err := checkHistory(ctx); err != nil {
		return "", err
	}
	const archive = "image.tar"
	short := PreviousRelease()
	dir, err := store.Ensure(ctx, "valkeeper-"+short, func(dir string) error {
		// The list is that release's own, and does not follow Operator.
		r := Recipe{Source: filepath.Join(dir, "source"), Packages: []string{"./cmd/valkeeper", "./cmd/valkeeper-agent", "./cmd/valkeeper-backup"}}
		if err := ExportPrevious(ctx, r.Source); err != nil {
			return err
		}
		spec, err := r.Compile(ctx, runtime.GOARCH, Version("v0.0.0-g"+short))
		if err != nil {
			return err
		}
		if err := spec.WriteArchive(filepath.Join(dir, archive), "valkeeper.dev/valkeeper:previous"); err != nil {
			return err
		}
		return os.RemoveAll(r.Source)
	})
	return filepath.Join(dir, archive), err
}

// ExportPrevious writes the files of the previous release into a new folder.
func ExportPrevious(ctx context.Context, dir string) error {
	if err := checkHistory(ctx); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	files := filepath.Join(dir, "files.tar")
	if err := command.Run(ctx, "git", "archive", "--output", files, previousCommit); err != nil {
		return err
	}
	return command.Run(ctx, "tar", "-xf", files, "-C", dir)
}
