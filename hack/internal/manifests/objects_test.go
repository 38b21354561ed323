package manifests

import (
	"errors"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/apimachinery/pkg/util/yaml"

	"valkeeper.dev/valkeeper/hack/internal/command"
)

func TestMain(m *testing.M) {
	if err := os.Chdir("../../.."); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// objects is by "Kind/name".
type objects map[string]*unstructured.Unstructured

func parse(t *testing.T, text string) objects {
	t.Helper()
	all := objects{}
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var object *unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return all
		} else if err != nil {
			t.Fatal(err)
		}
		if object == nil {
			continue
		}
		key := object.GetKind() + "/" + object.GetName()
		if all[key] != nil {
			t.Fatalf("%s appears twice", key)
		}
		all[key] = object
	}
}

func read(t *testing.T, glob string) objects {
	t.Helper()
	text, err := derive(glob)
	if err != nil {
		t.Fatal(err)
	}
	return parse(t, text)
}

func (o objects) names() []string { return slices.Sorted(maps.Keys(o)) }

func (o objects) expect(t *testing.T, want objects) {
	t.Helper()
	expect(t, "the objects", o.names(), want.names())
	for key := range want {
		expect(t, key, o[key], want[key])
	}
}

func typed[T any](t *testing.T, all objects, key string) (object T) {
	t.Helper()
	if all[key] == nil {
		t.Fatalf("no %s among %v", key, all.names())
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(all[key].Object, &object, true); err != nil {
		t.Fatalf("%s: %v", key, err)
	}
	return object
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s (-want +got):\n%s", what, diff.Diff(want, got))
	}
}

// runTool runs the program that an environment variable names, out of reach of the user's settings and cluster.
func runTool(t *testing.T, variable, input string, args ...string) (string, error) {
	t.Helper()
	if os.Getenv(variable) == "" {
		t.Skipf("%s is not set; `make unit` sets it", variable)
	}
	cmd, home := exec.CommandContext(t.Context(), os.Getenv(variable), args...), t.TempDir()
	cmd.Env = []string{"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "none")}
	cmd.Stdin = strings.NewReader(input)
	return command.Output(cmd)
}
