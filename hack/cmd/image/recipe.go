package main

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

// recipe is an image of static Go programs in its root folder. The first is the entrypoint.
type recipe struct {
	name     string
	packages []string
}

var (
	operator  = recipe{name: "valkeeper", packages: []string{"./cmd/valkeeper", "./cmd/valkeeper-agent"}}
	e2eClient = recipe{name: "e2e-client", packages: []string{"./e2e/client"}}
)

func (r recipe) reference() string { return "valkeeper.dev/" + r.name + ":dev" }

// compile keeps the programs between runs, so that Go relinks only those that changed.
func (r recipe) compile(ctx context.Context, arch string) (oci.Spec, error) {
	binDir := filepath.Join(outputDir, "linux-"+arch)
	args := append([]string{"build", "-trimpath", "-ldflags=-s -w", "-o", binDir + "/"}, r.packages...)
	build := exec.CommandContext(ctx, "go", args...)
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	if _, err := command.Output(build); err != nil {
		return oci.Spec{}, err
	}

	spec := oci.Spec{Arch: arch, Config: v1.Config{Entrypoint: []string{"/" + path.Base(r.packages[0])}, User: "65532:65532"}}
	for _, pkg := range r.packages {
		program := path.Base(pkg)
		spec.Layers = append(spec.Layers, []oci.Entry{{Path: "/" + program, Source: filepath.Join(binDir, program)}})
	}
	return spec, nil
}
