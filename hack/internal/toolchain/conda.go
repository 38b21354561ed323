package toolchain

import (
	"context"
	"log"
	"os"
	"os/exec"
	"strings"

	"valkeeper.dev/valkeeper/hack/internal/cache"
	"valkeeper.dev/valkeeper/hack/internal/command"
)

// Conda is an environment of conda-forge packages.
type Conda struct {
	Name     string
	Packages []string
}

// Install implements Bundle.
func (c Conda) Install(ctx context.Context, store cache.Dir) (string, error) {
	return store.Ensure(ctx, folderName(c.Name, c.Packages), func(dir string) error {
		packages := strings.Join(c.Packages, " ")
		micromamba, err := exec.LookPath("micromamba")
		if err != nil {
			return &MissingError{Program: "micromamba", Purpose: "fetch " + packages + " from conda-forge"}
		}
		log.Printf("installing %s from conda-forge", packages)
		// micromamba refuses an existing folder that is not an environment.
		if err := os.Remove(dir); err != nil {
			return err
		}
		args := []string{"create", "--quiet", "--yes", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
		return command.Run(ctx, micromamba, append(args, c.Packages...)...)
	})
}
