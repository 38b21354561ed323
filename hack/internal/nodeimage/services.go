package nodeimage

import (
	"context"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"valkeeper.dev/valkeeper/hack/internal/cache"
	"valkeeper.dev/valkeeper/hack/internal/oci"
	"valkeeper.dev/valkeeper/hack/internal/toolchain"
)

// S3 returns the archive of an image of SeaweedFS, the object store that the tests back up to.
func S3(ctx context.Context, store cache.Dir) (string, error) {
	root, err := toolchain.SeaweedFS.Install(ctx, store)
	if err != nil {
		return "", err
	}
	return cached(ctx, store, root, "valkeeper.dev/e2e-s3:dev", func() (oci.Spec, error) {
		program := filepath.Join(root, "bin/weed")
		// The program needs no library, only a loader. This machine's serves, so that kind on another Linux has the image too.
		// The shell tells its path, because debug/elf refuses the section table of conda-forge's build.
		needs, err := readLinkage("/bin/sh")
		loader := oci.Entry{Path: needs.loader, Source: needs.loader}
		return oci.Spec{
			Config: v1.Config{Entrypoint: []string{"/weed"}, WorkingDir: "/data", User: "65532:65532"},
			Layers: [][]oci.Entry{{{Path: "/tmp"}, {Path: "/data"}, {Path: "/weed", Source: program}, loader}},
		}, err
	})
}

// Exporter returns the archive of an image with the name and the layout of the stock redis_exporter image.
func Exporter(ctx context.Context, store cache.Dir) (string, error) {
	root, err := toolchain.Exporter.Install(ctx, store)
	if err != nil {
		return "", err
	}
	return cached(ctx, store, root, "docker.io/oliver006/redis_exporter:"+toolchain.Exporter.Version, func() (oci.Spec, error) {
		return oci.Spec{
			Config: v1.Config{Entrypoint: []string{"/redis_exporter"}, User: "59000:59000"},
			Layers: [][]oci.Entry{{{Path: "/redis_exporter", Source: filepath.Join(root, "bin/redis_exporter")}}},
		}, nil
	})
}

// Prometheus returns the archive of an image of Debian's Prometheus, without its web pages.
func Prometheus(ctx context.Context, store cache.Dir) (string, error) {
	const server = "/usr/bin/prometheus"
	root, err := toolchain.Prometheus.Install(ctx, store)
	if err != nil {
		return "", err
	}
	return cached(ctx, store, root, "valkeeper.dev/e2e-prometheus:dev", func() (oci.Spec, error) {
		program := filepath.Join(root, server)
		libraries, err := sharedLibraries([]string{program}, toolchain.LibraryDirs(root))
		return oci.Spec{
			Config: v1.Config{Entrypoint: []string{server}, Env: []string{"PATH=/usr/bin"}, WorkingDir: "/data", User: "65532:65532"},
			Layers: [][]oci.Entry{{{Path: "/tmp"}, {Path: "/data"}, {Path: server, Source: program}}, libraries},
		}, err
	})
}
