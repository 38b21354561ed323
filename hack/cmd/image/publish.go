package main

import (
	"context"
	"fmt"
	"log"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"valkeeper.dev/valkeeper/hack/internal/manifests"
	"valkeeper.dev/valkeeper/hack/internal/product"
)

// publish pushes the operator's image with the user's Docker credentials, and writes manifests that use it.
func publish(ctx context.Context, target string) error {
	// Strict, so that a name without a registry is refused instead of sent to a default one.
	tag, err := name.NewTag(target, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("give the image as REGISTRY/NAME:TAG: %w", err)
	}
	version, err := product.CurrentVersion(ctx)
	if err != nil {
		return err
	}
	installers, err := manifests.Installers(version, target)
	if err != nil {
		return err
	}
	index, err := buildIndex(ctx, version, "amd64", "arm64")
	if err != nil {
		return err
	}
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push %s: %w", target, err)
	}
	if err := installers.Write(product.OutputDir); err != nil {
		return err
	}
	log.Printf("pushed %s; install it with: kubectl apply -f %s", target, filepath.Join(product.OutputDir, "install.yaml"))
	return nil
}

func buildIndex(ctx context.Context, version product.Version, architectures ...string) (v1.ImageIndex, error) {
	var index v1.ImageIndex = empty.Index
	for _, arch := range architectures {
		log.Printf("building for %s", arch)
		spec, err := product.Operator.Compile(ctx, arch, version)
		if err != nil {
			return nil, err
		}
		spec.Compress = true
		image, err := spec.Image()
		if err != nil {
			return nil, err
		}
		platform := &v1.Platform{OS: "linux", Architecture: arch}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	return index, nil
}
