// Command apicheck fails if Go code that compiled against the previous release could fail against the checkout.
// Run it from the root of the checkout.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"valkeeper.dev/valkeeper/hack/internal/cache"
	"valkeeper.dev/valkeeper/hack/internal/command"
	"valkeeper.dev/valkeeper/hack/internal/product"
	"valkeeper.dev/valkeeper/hack/internal/toolchain"
)

const module = "valkeeper.dev/valkeeper"

func main() {
	log.SetFlags(0)
	log.SetPrefix("apicheck: ")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	switch {
	case errors.Is(err, product.ErrNoHistory) && os.Getenv("CI") == "":
		log.Printf("skipped: %v", err)
	case err != nil:
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	store, err := cache.Default()
	if err != nil {
		return err
	}
	apidiff, err := toolchain.Tool(ctx, store, "apidiff")
	if err != nil {
		return err
	}
	previous, err := previousAPI(ctx, store, apidiff)
	if err != nil {
		return err
	}
	report, err := command.Output(exec.CommandContext(ctx, apidiff, "-m", "-incompatible", previous, module))
	if err != nil {
		return err
	}
	renamed, err := readAliases(os.DirFS("."))
	if err != nil {
		return err
	}
	if broken := incompatibilities(report, renamed); len(broken) > 0 {
		return fmt.Errorf("these changes break code that was written for %s:\n%s\nKeep an old name as an alias in its package's %s",
			product.PreviousRelease(), strings.Join(broken, "\n"), aliasFile)
	}
	return nil
}

// previousAPI returns the file with the previous release's export data, which is written once for each machine.
func previousAPI(ctx context.Context, store cache.Dir, apidiff string) (string, error) {
	const file = "module.api"
	// The format of the file depends on the versions of apidiff and Go.
	name := strings.Join([]string{"api", product.PreviousRelease(), toolchain.APIDiff.Version, runtime.Version()}, "-")
	dir, err := store.Ensure(ctx, name, func(dir string) error {
		write := exec.CommandContext(ctx, apidiff, "-m", "-w", filepath.Join(dir, file), module)
		write.Dir = filepath.Join(dir, "source")
		if err := product.ExportPrevious(ctx, write.Dir); err != nil {
			return err
		}
		if _, err := command.Output(write); err != nil {
			return err
		}
		return os.RemoveAll(write.Dir)
	})
	return filepath.Join(dir, file), err
}
