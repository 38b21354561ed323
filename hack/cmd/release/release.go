package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"valkeeper.dev/valkeeper/hack/internal/manifests"
	"valkeeper.dev/valkeeper/hack/internal/product"
)

type release struct {
	version   product.Version
	image     string
	platforms []product.Platform
}

// publish replaces the version's folder, and leaves none if a part fails.
func (r release) publish(ctx context.Context) error {
	dir := filepath.Join(product.OutputDir, "release", string(r.version))
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := r.fill(ctx, dir); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	log.Printf("wrote %s, which installs %s", dir, r.image)
	return nil
}

func (r release) fill(ctx context.Context, dir string) error {
	files, err := manifests.Installers(r.version, r.image)
	if err != nil {
		return err
	}
	var chart strings.Builder
	if err := manifests.PackChart(&chart, r.version, r.image); err != nil {
		return err
	}
	files["valkeeper-"+r.version.Semantic()+".tgz"] = chart.String()
	if err := files.Write(dir); err != nil {
		return err
	}
	for _, platform := range r.platforms {
		if err := r.compile(ctx, platform, dir); err != nil {
			return err
		}
	}
	return writeChecksums(dir)
}

// compile writes the plugin and, for Linux, the image.
func (r release) compile(ctx context.Context, platform product.Platform, dir string) error {
	log.Printf("building for %s", platform)
	file := func(name string) string {
		return filepath.Join(dir, fmt.Sprintf("%s-%s-%s", name, r.version, platform))
	}
	if err := product.CompilePlugin(ctx, platform, r.version, platform.Program(file("kubectl-valkey"))); err != nil {
		return err
	}
	if platform.OS != "linux" {
		return nil
	}
	spec, err := product.Operator.Compile(ctx, platform.Arch, r.version)
	if err != nil {
		return err
	}
	spec.Compress = true
	return spec.WriteArchive(file("valkeeper")+".tar", r.image)
}

// writeChecksums uses the format of sha256sum.
func writeChecksums(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var sums []byte
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), entry.Name())
	}
	return os.WriteFile(filepath.Join(dir, "checksums.txt"), sums, 0o644)
}
