// Package oci assembles container images from local files, with no container engine.
package oci

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Entry is one name in an image: a copy of Source, a link to Link, or else a folder that anyone may write to.
type Entry struct {
	Path   string
	Source string
	Link   string
}

// Spec describes an image. The same Spec over the same files gives the same digest.
type Spec struct {
	Arch   string
	Config v1.Config
	Layers [][]Entry
	// Compress is for registries. Local archives are quicker to write and to load without it.
	Compress bool
}

// Image assembles the image.
func (s Spec) Image() (v1.Image, error) {
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(image, &v1.ConfigFile{
		OS: "linux", Architecture: s.Arch, Config: s.Config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	for _, entries := range s.Layers {
		layer, err := s.layer(entries)
		if err != nil {
			return nil, err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return nil, err
		}
	}
	return image, nil
}

func (s Spec) layer(entries []Entry) (v1.Layer, error) {
	var content bytes.Buffer
	writer := newTreeWriter(&content)
	for _, entry := range entries {
		if err := writer.add(entry); err != nil {
			return nil, err
		}
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	if !s.Compress {
		return static.NewLayer(content.Bytes(), types.OCIUncompressedLayer), nil
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}

// treeWriter writes a tar stream in which every folder comes before its content.
type treeWriter struct {
	*tar.Writer
	folders map[string]bool
}

func newTreeWriter(w io.Writer) *treeWriter {
	return &treeWriter{Writer: tar.NewWriter(w), folders: map[string]bool{".": true}}
}

func (w *treeWriter) add(entry Entry) error {
	name := strings.TrimPrefix(entry.Path, "/")
	switch {
	case entry.Source != "":
		content, err := os.ReadFile(entry.Source)
		if err != nil {
			return err
		}
		return w.file(name, 0o755, content)
	case entry.Link != "":
		return w.header(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: entry.Link, Mode: 0o777})
	default:
		w.folders[name] = true
		return w.header(&tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o1777})
	}
}

func (w *treeWriter) file(name string, mode fs.FileMode, content []byte) error {
	if err := w.header(&tar.Header{Name: name, Mode: int64(mode), Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := w.Write(content)
	return err
}

func (w *treeWriter) header(header *tar.Header) error {
	if parent := path.Dir(header.Name); !w.folders[parent] {
		w.folders[parent] = true
		if err := w.header(&tar.Header{Typeflag: tar.TypeDir, Name: parent, Mode: 0o755}); err != nil {
			return err
		}
	}
	return w.WriteHeader(header)
}
