//go:build linux

package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"valkeeper.dev/valkeeper/hack/internal/command"
	"valkeeper.dev/valkeeper/hack/internal/oci"
)

// load imports an archive, unless the node has its image already.
func (m machine) load(ctx context.Context, archive string) error {
	image, err := oci.Identify(archive)
	if err == nil {
		listed, err := m.ctr(ctx, "images", "list", "name=="+image.Name)
		if err != nil || strings.Contains(listed, image.Digest) {
			return err
		}
	} else if !errors.Is(err, oci.ErrNoIdentity) {
		return err
	}
	_, err = m.ctr(ctx, "images", "import", archive)
	return err
}

func (m machine) ctr(ctx context.Context, args ...string) (string, error) {
	pid, err := m.pid()
	if err != nil {
		return "", err
	}
	return m.ctrAt(ctx, fmt.Sprintf("/proc/%d/root%s", pid, containerdSocket), args...)
}

func (m machine) ctrAt(ctx context.Context, socket string, args ...string) (string, error) {
	// ctr would retry a missing socket only after a second.
	if _, err := os.Stat(socket); err != nil {
		return "", err
	}
	args = append([]string{"--address", socket, "--namespace", "k8s.io"}, args...)
	return command.Output(exec.CommandContext(ctx, m.Tools.runtimeProgram("ctr"), args...))
}
