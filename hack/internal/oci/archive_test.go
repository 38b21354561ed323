package oci

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func TestArchiveIsReadableAndReproducible(t *testing.T) {
	const reference = "example.test/app:dev"
	dir := t.TempDir()
	program, archive := filepath.Join(dir, "app"), filepath.Join(dir, "app.tar")
	spec := Spec{Arch: "arm64", Config: v1.Config{User: "7"}, Layers: [][]Entry{{{Path: "/usr/bin/app", Source: program}, {Path: "/tmp"}}}}

	var contents [2][]byte
	for i := range contents {
		if err := os.WriteFile(program, []byte("code"), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := spec.WriteArchive(archive, reference); err != nil {
			t.Fatal(err)
		}
		contents[i], _ = os.ReadFile(archive)
	}
	if !bytes.Equal(contents[0], contents[1]) {
		t.Error("two builds of the same files differ")
	}

	built, err := spec.Image()
	if err != nil {
		t.Fatal(err)
	}
	digest, err := built.Digest()
	if err != nil {
		t.Fatal(err)
	}
	if got, err := Identify(archive); err != nil || got != (Identity{Name: reference, Digest: digest.String()}) {
		t.Errorf("identified %+v, %v; want %s at %s", got, err, reference, digest)
	}
	if _, err := Identify(program); !errors.Is(err, ErrNoIdentity) {
		t.Errorf("identifying another kind of file gave %v, want ErrNoIdentity", err)
	}

	image, err := tarball.ImageFromPath(archive, new(name.MustParseReference(reference).(name.Tag)))
	if err != nil {
		t.Fatal(err)
	}
	config, err := image.ConfigFile()
	if err != nil {
		t.Fatal(err)
	}
	if config.Architecture != "arm64" || config.Config.User != "7" || len(config.RootFS.DiffIDs) != 1 {
		t.Errorf("read back %+v", config)
	}
}
