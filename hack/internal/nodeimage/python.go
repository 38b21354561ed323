package nodeimage

import (
	"context"
	"io/fs"
	"path/filepath"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"valkeeper.dev/valkeeper/hack/internal/cache"
	"valkeeper.dev/valkeeper/hack/internal/oci"
	"valkeeper.dev/valkeeper/hack/internal/toolchain"
)

// Python describes an image of Debian's Python with its redis package, a client for the interop tests.
func Python(ctx context.Context, store cache.Dir) (oci.Spec, error) {
	const interpreter = "/usr/bin/python3.11"
	root, err := toolchain.Python.Install(ctx, store)
	if err != nil {
		return oci.Spec{}, err
	}
	programs := []string{filepath.Join(root, interpreter)}
	files := []oci.Entry{{Path: interpreter, Source: programs[0]}}
	for _, dir := range []string{"usr/lib/python3.11", "usr/lib/python3"} {
		err := filepath.WalkDir(filepath.Join(root, dir), func(file string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			if filepath.Ext(file) == ".so" {
				programs = append(programs, file)
			}
			files = append(files, oci.Entry{Path: strings.TrimPrefix(file, root), Source: file})
			return nil
		})
		if err != nil {
			return oci.Spec{}, err
		}
	}
	libraries, err := sharedLibraries(programs, toolchain.LibraryDirs(root))
	return oci.Spec{
		Arch:   runtime.GOARCH,
		Config: v1.Config{Entrypoint: []string{interpreter}},
		Layers: [][]oci.Entry{files, libraries},
	}, err
}
