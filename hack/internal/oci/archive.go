package oci

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// WriteArchive replaces file, in one step, with an OCI archive of the image under a name with a tag.
func (s Spec) WriteArchive(file, name string) error {
	image, err := s.Image()
	if err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(file), ".archive-")
	if err != nil {
		return err
	}
	if err := errors.Join(writeLayout(temp, name, image), temp.Chmod(0o644), temp.Close()); err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return os.Rename(temp.Name(), file)
}

func writeLayout(out io.Writer, name string, image v1.Image) error {
	writer := newTreeWriter(out)
	descriptor, err := partial.Descriptor(image)
	if err != nil {
		return err
	}
	descriptor.Annotations = map[string]string{
		nameAnnotation:                      name,
		"org.opencontainers.image.ref.name": name[strings.LastIndex(name, ":")+1:],
	}
	// manifest.json is not part of the OCI layout; "docker load" needs it.
	forDocker, err := writeBlobs(writer, image)
	if err != nil {
		return err
	}
	forDocker.RepoTags = []string{name}
	dockerManifest, err := json.Marshal(tarball.Manifest{forDocker})
	if err != nil {
		return err
	}
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{*descriptor}})
	if err != nil {
		return err
	}
	return errors.Join(
		writer.file("oci-layout", 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`)),
		writer.file("index.json", 0o644, index),
		writer.file("manifest.json", 0o644, dockerManifest),
		writer.Close(),
	)
}

// writeBlobs writes the manifest, the config and the layers, and returns where the last two are.
func writeBlobs(writer *treeWriter, image v1.Image) (tarball.Descriptor, error) {
	var paths tarball.Descriptor
	if _, err := writeBlob(writer, image.Digest, image.RawManifest); err != nil {
		return paths, err
	}
	layers, err := image.Layers()
	if err != nil {
		return paths, err
	}
	for _, layer := range layers {
		name, err := writeBlob(writer, layer.Digest, func() ([]byte, error) { return readLayer(layer) })
		if err != nil {
			return paths, err
		}
		paths.Layers = append(paths.Layers, name)
	}
	paths.Config, err = writeBlob(writer, image.ConfigName, image.RawConfigFile)
	return paths, err
}

func writeBlob(writer *treeWriter, digest func() (v1.Hash, error), read func() ([]byte, error)) (string, error) {
	hash, err := digest()
	if err != nil {
		return "", err
	}
	content, err := read()
	if err != nil {
		return "", err
	}
	name := path.Join("blobs", hash.Algorithm, hash.Hex)
	return name, writer.file(name, 0o644, content)
}

func readLayer(layer v1.Layer) ([]byte, error) {
	reader, err := layer.Compressed()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return io.ReadAll(reader)
}
