package main

import (
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func enterCheckout(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	for file, content := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestPublish(t *testing.T) {
	const program = "package main\n\nfunc main() {}\n"
	enterCheckout(t, map[string]string{
		"go.mod":                      "module example.test/app\n",
		"cmd/valkeeper/main.go":       program,
		"cmd/valkeeper-agent/main.go": program,
		"deploy/1.yaml":               "---\nkind: Namespace",
		"deploy/2.yaml":               "image: valkeeper.dev/valkeeper:dev\nagent: valkeeper.dev/valkeeper:dev\n",
		"deploy/examples/3.yaml":      "kind: Valkey\n",
	})
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	target := server.Listener.Addr().String() + "/team/valkeeper:1.0"

	if err := publish(t.Context(), target); err != nil {
		t.Fatal(err)
	}

	tag, err := name.NewTag(target)
	if err != nil {
		t.Fatal(err)
	}
	index, err := remote.Index(tag)
	if err != nil {
		t.Fatal(err)
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		t.Fatal(err)
	}
	var platforms []string
	for _, image := range manifest.Manifests {
		platforms = append(platforms, image.Platform.String())
	}
	if want := []string{"linux/amd64", "linux/arm64"}; !slices.Equal(platforms, want) {
		t.Errorf("pushed %v, want %v", platforms, want)
	}

	rendered, err := os.ReadFile("dist/install.yaml")
	if want := "---\nkind: Namespace\n---\nimage: " + target + "\nagent: " + target + "\n"; err != nil || string(rendered) != want {
		t.Errorf("rendered %q, %v; want %q", rendered, err, want)
	}
}

func TestManifestsMustNameTheImage(t *testing.T) {
	enterCheckout(t, map[string]string{"deploy/1.yaml": "kind: Namespace\n"})
	if _, err := renderManifests("deploy", "example.test/app:1"); !errors.Is(err, errNoImageInManifests) {
		t.Errorf("got %v, want errNoImageInManifests", err)
	}
}
