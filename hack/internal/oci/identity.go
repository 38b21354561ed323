package oci

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const nameAnnotation = "io.containerd.image.name"

// ErrNoIdentity means that an archive does not hold exactly one named image in the OCI layout.
var ErrNoIdentity = errors.New("not an OCI archive of one named image")

// Identity is the name and the digest that containerd lists for an image.
type Identity struct {
	Name   string
	Digest string
}

// Identify tells which image an archive holds, without reading its layers.
func Identify(archive string) (Identity, error) {
	file, err := os.Open(archive)
	if err != nil {
		return Identity{}, err
	}
	defer file.Close()
	for reader := tar.NewReader(file); ; {
		header, err := reader.Next()
		if err != nil {
			return Identity{}, fmt.Errorf("%s: %w: %w", archive, ErrNoIdentity, err)
		}
		if header.Name == "index.json" {
			return identifyIndex(reader)
		}
	}
}

func identifyIndex(content io.Reader) (Identity, error) {
	var index v1.IndexManifest
	if err := json.NewDecoder(content).Decode(&index); err != nil {
		return Identity{}, fmt.Errorf("%w: %w", ErrNoIdentity, err)
	}
	if len(index.Manifests) != 1 || index.Manifests[0].Annotations[nameAnnotation] == "" {
		return Identity{}, ErrNoIdentity
	}
	return Identity{Name: index.Manifests[0].Annotations[nameAnnotation], Digest: index.Manifests[0].Digest.String()}, nil
}
