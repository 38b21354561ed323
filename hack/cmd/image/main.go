// Command image builds the project's container images without Docker. Run it from the root of the checkout.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
)

const outputDir = "dist"

var errUsage = errors.New(`usage:
  image build [valkeeper|e2e-client]...   write dist/NAME.tar for this machine's architecture (default both)
  image push REGISTRY/NAME:TAG            push the operator for amd64 and arm64, and write dist/install.yaml`)

func main() {
	log.SetFlags(0)
	log.SetPrefix("image: ")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	switch {
	case len(args) == 1 && args[0] == "build":
		return writeArchives(ctx, []string{operator.name, e2eClient.name})
	case len(args) > 1 && args[0] == "build":
		return writeArchives(ctx, args[1:])
	case len(args) == 2 && args[0] == "push":
		return publish(ctx, args[1])
	}
	return errUsage
}

func writeArchives(ctx context.Context, names []string) error {
	recipes := map[string]recipe{operator.name: operator, e2eClient.name: e2eClient}
	for _, name := range names {
		r, known := recipes[name]
		if !known {
			return errUsage
		}
		spec, err := r.compile(ctx, runtime.GOARCH)
		if err != nil {
			return err
		}
		archive := filepath.Join(outputDir, r.name+".tar")
		if err := spec.WriteArchive(archive, r.reference()); err != nil {
			return err
		}
		log.Printf("wrote %s to %s", r.reference(), archive)
	}
	return nil
}
