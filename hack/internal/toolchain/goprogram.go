package toolchain

import (
	"context"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"

	"valkeeper.dev/valkeeper/hack/internal/cache"
	"valkeeper.dev/valkeeper/hack/internal/command"
)

// GoProgram is a static program built from its makers' Go module, with the dependencies that the module names.
type GoProgram struct {
	Package string
	Version string
}

// Install implements Bundle.
func (g GoProgram) Install(ctx context.Context, store cache.Dir) (string, error) {
	target := g.Package + "@" + g.Version
	return store.Ensure(ctx, folderName(path.Base(g.Package), []string{target}), func(dir string) error {
		log.Printf("building %s", target)
		install := exec.CommandContext(ctx, "go", "install", "-trimpath", "-ldflags=-s -w", target)
		install.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+filepath.Join(dir, "bin"))
		_, err := command.Output(install)
		return err
	})
}
