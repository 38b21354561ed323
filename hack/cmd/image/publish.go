package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

var errNoImageInManifests = errors.New("no manifest names the operator's image")

// publish pushes the operator's image with the user's Docker credentials, and writes manifests that use it.
func publish(ctx context.Context, target string) error {
	// Strict, so that a name without a registry is refused instead of sent to a default one.
	tag, err := name.NewTag(target, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("give the image as REGISTRY/NAME:TAG: %w", err)
	}
	manifests, err := renderManifests("deploy", target)
	if err != nil {
		return err
	}
	index, err := buildIndex(ctx, "amd64", "arm64")
	if err != nil {
		return err
	}
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push %s: %w", target, err)
	}
	file := filepath.Join(outputDir, "install.yaml")
	if err := os.WriteFile(file, manifests, 0o644); err != nil {
		return err
	}
	log.Printf("pushed %s; install it with: kubectl apply -f %s", target, file)
	return nil
}

func buildIndex(ctx context.Context, architectures ...string) (v1.ImageIndex, error) {
	var index v1.ImageIndex = empty.Index
	for _, arch := range architectures {
		log.Printf("building for %s", arch)
		spec, err := operator.compile(ctx, arch)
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

// renderManifests joins the files in the order in which "kubectl apply -f dir" reads them.
func renderManifests(dir, image string) ([]byte, error) {
	files, err := filepath.Glob(filepath.Join(dir, "*.yaml"))
	if err != nil {
		return nil, err
	}
	var joined []byte
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		joined = fmt.Appendf(joined, "---\n%s\n", bytes.TrimPrefix(bytes.TrimSpace(content), []byte("---\n")))
	}
	placeholder := []byte(operator.reference())
	if !bytes.Contains(joined, placeholder) {
		return nil, fmt.Errorf("%s: %w, %s", dir, errNoImageInManifests, placeholder)
	}
	return bytes.ReplaceAll(joined, placeholder, []byte(image)), nil
}
