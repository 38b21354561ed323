package toolchain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"valkeeper.dev/valkeeper/hack/internal/cache"
	"valkeeper.dev/valkeeper/hack/internal/command"
)

const debianKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

// ErrNoMirror means that the machine's apt sources do not lead to Debian's archive.
var ErrNoMirror = errors.New("the apt sources name no Debian mirror")

// Debian is a tree of unpacked Debian packages with all that they depend on, the C library included.
type Debian struct {
	Name     string
	Suites   []string
	Packages []string
}

// Install implements Bundle.
func (d Debian) Install(ctx context.Context, store cache.Dir) (string, error) {
	return store.Ensure(ctx, folderName(d.Name, slices.Concat(d.Suites, d.Packages)), func(dir string) error {
		log.Printf("installing %s from Debian %s", strings.Join(d.Packages, " "), d.Suites[len(d.Suites)-1])
		aptDir := filepath.Join(dir, ".apt")
		archives, err := d.download(ctx, aptDir)
		if err != nil {
			return err
		}
		for _, archive := range archives {
			if err := command.Run(ctx, "dpkg-deb", "--extract", archive, dir); err != nil {
				return err
			}
		}
		return os.RemoveAll(aptDir)
	})
}

// download runs apt on a state of its own, in which no package is installed.
func (d Debian) download(ctx context.Context, aptDir string) ([]string, error) {
	mirror, err := DebianMirror(ctx)
	if err != nil {
		return nil, err
	}
	var sources strings.Builder
	for _, suite := range d.Suites {
		fmt.Fprintf(&sources, "deb [signed-by=%s target=Packages] %s %s main\n", debianKeyring, mirror, suite)
	}
	for _, folder := range []string{"lists/partial", "archives/partial", "empty"} {
		if err := os.MkdirAll(filepath.Join(aptDir, folder), 0o755); err != nil {
			return nil, err
		}
	}
	for name, content := range map[string]string{"sources.list": sources.String(), "status": ""} {
		if err := os.WriteFile(filepath.Join(aptDir, name), []byte(content), 0o644); err != nil {
			return nil, err
		}
	}
	// Read after the machine's own settings, so that its proxy applies but its hooks do not.
	settings := fmt.Sprintf(`Dir::State "%[1]s"; Dir::State::status "%[1]s/status"; Dir::Cache "%[1]s";
Dir::Etc::SourceList "%[1]s/sources.list"; Dir::Etc::SourceParts "%[1]s/empty"; Dir::Etc::PreferencesParts "%[1]s/empty";
Acquire::Retries "3";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
`, aptDir)
	config := filepath.Join(aptDir, "apt.conf")
	if err := os.WriteFile(config, []byte(settings), 0o644); err != nil {
		return nil, err
	}

	if err := command.Run(ctx, "apt-get", "-c", config, "update", "--error-on=any"); err != nil {
		return nil, err
	}
	install := []string{"-c", config, "install", "--yes", "--download-only", "--no-install-recommends"}
	if err := command.Run(ctx, "apt-get", append(install, d.Packages...)...); err != nil {
		return nil, err
	}
	return filepath.Glob(filepath.Join(aptDir, "archives", "*.deb"))
}

// DebianMirror returns the address of Debian's archive in the machine's apt sources.
func DebianMirror(ctx context.Context) (string, error) {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return "", ErrNoMirror
	}
	targets, err := command.Output(exec.CommandContext(ctx, "apt-get", "indextargets", "--no-release-info",
		"--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)"))
	if err != nil {
		return "", err
	}
	return pickMirror(targets)
}

// pickMirror prefers an address that ends like Debian's own, as vendors also name suites after its releases.
func pickMirror(targets string) (string, error) {
	releases := []string{"bookworm", "trixie", "forky", "sid"}
	var fallback string
	for line := range strings.Lines(targets) {
		fields := strings.Fields(line)
		if len(fields) != 3 || !slices.Contains(releases, fields[1]) || fields[2] != "main" {
			continue
		}
		if strings.HasSuffix(fields[0], "/debian/") {
			return fields[0], nil
		}
		fallback = cmp.Or(fallback, fields[0])
	}
	if fallback == "" {
		return "", ErrNoMirror
	}
	return fallback, nil
}

// LibraryDirs returns the folders of shared libraries in an installed bundle.
func LibraryDirs(root string) []string {
	dirs := []string{filepath.Join(root, "lib")}
	for _, triplet := range []string{"x86_64-linux-gnu", "aarch64-linux-gnu"} {
		dirs = append(dirs, filepath.Join(root, "lib", triplet), filepath.Join(root, "usr/lib", triplet))
	}
	return dirs
}
