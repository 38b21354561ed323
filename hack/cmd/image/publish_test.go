package main

import (
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"valkeeper.dev/valkeeper/hack/internal/manifests"
	"valkeeper.dev/valkeeper/hack/internal/product"
)

// enterCheckout moves to a copy of deploy/ beside programs that are quick to compile.
func enterCheckout(t *testing.T) {
	t.Helper()
	dir := t.TempDir()
	files := manifests.Files{"go.mod": "module example.test/app\n"}
	for _, pkg := range product.Operator.Packages {
		files[pkg+"/main.go"] = "package main\n\nfunc main() {}\n"
	}
	if err := errors.Join(files.Write(dir), os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS("../../../deploy"))); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
}

func TestPublish(t *testing.T) {
	enterCheckout(t)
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
	if err != nil || strings.Count(string(rendered), target) != 2 {
		t.Errorf("dist/install.yaml should name %s for the operator and for the agent: %v", target, err)
	}
}
