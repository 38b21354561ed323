// Package nodeimage builds stand-ins for the public images that a cluster with no uplink cannot pull.
package nodeimage

import (
	"context"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"valkeeper.dev/valkeeper/hack/internal/cache"
	"valkeeper.dev/valkeeper/hack/internal/cluster"
	"valkeeper.dev/valkeeper/hack/internal/command"
	"valkeeper.dev/valkeeper/hack/internal/oci"
	"valkeeper.dev/valkeeper/hack/internal/toolchain"
)

// PauseName is the image that holds a pod's namespaces.
const PauseName = "valkeeper.dev/pause:1"

// recipe is part of the name of every cached archive. Raise it when the content of an image changes.
const recipe = 1

// Pause returns the archive of the image PauseName.
func Pause(ctx context.Context, store cache.Dir) (string, error) {
	base, err := toolchain.Runtime.Install(ctx, store)
	if err != nil {
		return "", err
	}
	return cached(ctx, store, base, PauseName, func() (oci.Spec, error) {
		return oci.Spec{
			Config: v1.Config{Entrypoint: []string{"/pause", "-P"}, User: "65535"},
			Layers: [][]oci.Entry{{{Path: "/pause", Source: filepath.Join(base, "usr/bin/catatonit")}}},
		}, nil
	})
}

// Valkey returns the archive of an image with the name and the layout of the stock Valkey image.
func Valkey(ctx context.Context, store cache.Dir, version string) (string, error) {
	bundle, err := toolchain.Valkey(version)
	if err != nil {
		return "", err
	}
	return serverImage(ctx, store, bundle, "valkey", version, cluster.ValkeyImage(version))
}

// Redis returns the archive of an image with the name and the layout of the stock Redis image, without its modules.
func Redis(ctx context.Context, store cache.Dir, version string) (string, error) {
	bundle, err := toolchain.Redis(version)
	if err != nil {
		return "", err
	}
	return serverImage(ctx, store, bundle, "redis", version, "docker.io/library/redis:"+version)
}

// serverImage builds the image of Valkey or Redis, whose programs differ only in the brand that begins their names.
func serverImage(ctx context.Context, store cache.Dir, bundle toolchain.Bundle, brand, version, name string) (string, error) {
	root, err := bundle.Install(ctx, store)
	if err != nil {
		return "", err
	}
	base, err := toolchain.Runtime.Install(ctx, store)
	if err != nil {
		return "", err
	}
	// One build can stand in for two versions, and the archive holds the name.
	return cached(ctx, store, root+"-"+version, name, func() (oci.Spec, error) {
		shell, err := shellLayer(ctx, filepath.Join(base, "bin/busybox"))
		if err != nil {
			return oci.Spec{}, err
		}
		server, err := serverLayer(brand, root, base)
		return oci.Spec{
			Config: v1.Config{
				Cmd:        []string{brand + "-server"},
				Env:        []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
				WorkingDir: "/data",
			},
			Layers: [][]oci.Entry{shell, server},
		}, err
	})
}

// cached builds the image of an installed bundle once.
func cached(ctx context.Context, store cache.Dir, bundleDir, name string, describe func() (oci.Spec, error)) (string, error) {
	const file = "image.tar"
	dir, err := store.Ensure(ctx, fmt.Sprintf("%s-image%d", filepath.Base(bundleDir), recipe), func(dir string) error {
		log.Printf("building %s", name)
		spec, err := describe()
		if err != nil {
			return err
		}
		spec.Arch = runtime.GOARCH
		return spec.WriteArchive(filepath.Join(dir, file), name)
	})
	return filepath.Join(dir, file), err
}

func shellLayer(ctx context.Context, busybox string) ([]oci.Entry, error) {
	applets, err := command.Output(exec.CommandContext(ctx, busybox, "--list"))
	if err != nil {
		return nil, err
	}
	entries := []oci.Entry{{Path: "/tmp"}, {Path: "/data"}, {Path: "/bin/busybox", Source: busybox}}
	for applet := range strings.FieldsSeq(applets) {
		if applet != "busybox" {
			entries = append(entries, oci.Entry{Path: "/bin/" + applet, Link: "busybox"})
		}
	}
	return entries, nil
}

// serverLayer takes from base the libraries that the bundle in root lacks: conda-forge leaves glibc to the system.
func serverLayer(brand, root, base string) ([]oci.Entry, error) {
	bin := "/usr/local/bin/" + brand
	var entries []oci.Entry
	var programs []string
	// The server picks its role from the name it is run by, and Debian's valkey-tools has it only as a checker.
	for _, program := range []struct{ target, source string }{
		{"-server", "-check-rdb"}, {"-cli", "-cli"}, {"-benchmark", "-benchmark"},
	} {
		source, err := findFile([]string{filepath.Join(root, "bin"), filepath.Join(root, "usr/bin")}, brand+program.source)
		if err != nil {
			return nil, err
		}
		programs = append(programs, source)
		entries = append(entries, oci.Entry{Path: bin + program.target, Source: source})
	}
	for _, role := range []string{"-sentinel", "-check-aof", "-check-rdb"} {
		entries = append(entries, oci.Entry{Path: bin + role, Link: brand + "-server"})
	}
	libraries, err := sharedLibraries(programs, slices.Concat(toolchain.LibraryDirs(root), toolchain.LibraryDirs(base)))
	return append(entries, libraries...), err
}
