// Command release builds what users download. Run it from the root of the checkout.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/google/go-containerregistry/pkg/name"

	"valkeeper.dev/valkeeper/hack/internal/product"
)

var errUsage = errors.New(`usage:
  release plugin                  write dist/kubectl-valkey for this machine
  release all PLATFORMS IMAGE     write dist/release/VERSION; an empty IMAGE is valkeeper.dev/valkeeper:VERSION

VALKEEPER_VERSION is the version (default: from git)`)

func main() {
	log.SetFlags(0)
	log.SetPrefix("release: ")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	version, err := product.CurrentVersion(ctx)
	if err != nil {
		return err
	}
	switch {
	case len(args) == 1 && args[0] == "plugin":
		host := product.Platform{OS: runtime.GOOS, Arch: runtime.GOARCH}
		return product.CompilePlugin(ctx, host, version, filepath.Join(product.OutputDir, host.Program("kubectl-valkey")))
	case len(args) == 3 && args[0] == "all":
		platforms, err := product.ParsePlatforms(args[1])
		if err != nil {
			return err
		}
		image := cmp.Or(args[2], "valkeeper.dev/valkeeper:"+string(version))
		if _, err := name.NewTag(image, name.StrictValidation); err != nil {
			return fmt.Errorf("give the image as REGISTRY/NAME:TAG: %w", err)
		}
		return release{version: version, image: image, platforms: platforms}.publish(ctx)
	}
	return errUsage
}
