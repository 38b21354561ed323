// Package product compiles the project's own programs and images. It works in the root of the checkout.
package product

import (
	"context"
	"os"
	"os/exec"
	"path"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"valkeeper.dev/valkeeper/hack/internal/command"
	"valkeeper.dev/valkeeper/hack/internal/oci"
)

// OutputDir holds all that is built.
const OutputDir = "dist"

// Recipe is an image of static Go programs in its root folder. The first is the entrypoint.
type Recipe struct {
	Name     string
	Packages []string
	// Source is the absolute path of the module, if that is not the checkout.
	Source string
}

// The images that are built from this checkout.
var (
	Operator  = Recipe{Name: "valkeeper", Packages: []string{"./cmd/valkeeper", "./cmd/valkeeper-agent", "./cmd/valkeeper-backup", "./cmd/valkeeper-follower"}}
	E2EClient = Recipe{Name: "e2e-client", Packages: []string{"./e2e/client"}}
)

// Reference is the name by which the manifests and the tests know the image.
func (r Recipe) Reference() string { return "valkeeper.dev/" + r.Name + ":dev" }

// Compile keeps the programs between runs, so that Go relinks only those that changed.
func (r Recipe) Compile(ctx context.Context, arch string, version Version) (oci.Spec, error) {
	binDir := filepath.Join(r.Source, OutputDir, "linux-"+arch)
	if err := build(ctx, r.Source, Platform{OS: "linux", Arch: arch}, version, binDir+"/", r.Packages...); err != nil {
		return oci.Spec{}, err
	}
	spec := oci.Spec{Arch: arch, Config: v1.Config{
		Entrypoint: []string{"/" + path.Base(r.Packages[0])},
		User:       "65532:65532",
		Labels:     map[string]string{"org.opencontainers.image.version": string(version)},
	}}
	for _, pkg := range r.Packages {
		program := path.Base(pkg)
		spec.Layers = append(spec.Layers, []oci.Entry{{Path: "/" + program, Source: filepath.Join(binDir, program)}})
	}
	return spec, nil
}

// CompilePlugin writes the kubectl plugin to file.
func CompilePlugin(ctx context.Context, platform Platform, version Version, file string) error {
	return build(ctx, "", platform, version, file, "./cmd/kubectl-valkey")
}

func build(ctx context.Context, source string, platform Platform, version Version, output string, packages ...string) error {
	linker := "-ldflags=-s -w -X valkeeper.dev/valkeeper/pkg/version.Version=" + string(version)
	cmd := exec.CommandContext(ctx, "go", append([]string{"build", "-trimpath", linker, "-o", output}, packages...)...)
	cmd.Dir = source
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+platform.OS, "GOARCH="+platform.Arch)
	_, err := command.Output(cmd)
	return err
}
