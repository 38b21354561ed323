package manifests

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"valkeeper.dev/valkeeper/hack/internal/product"
)

func TestInstallersAreTheCheckedInManifests(t *testing.T) {
	installers, err := Installers("v1.2.3", product.Operator.Reference())
	if err != nil {
		t.Fatal(err)
	}
	shared := read(t, "deploy/10-crds.yaml")
	maps.Copy(shared, read(t, "deploy/20-policy.yaml"))
	for name, want := range map[string]objects{
		"install.yaml": read(t, everything), "crds.yaml": shared, "install-namespaced.yaml": read(t, "deploy/namespaced/*.yaml"),
	} {
		parse(t, installers[name]).expect(t, want)
		expect(t, "the first line of "+name, strings.SplitN(installers[name], "\n", 2)[0], "# Valkeeper v1.2.3")
	}
}

func TestManifestsMustNameTheImage(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := (Files{"deploy/1.yaml": "kind: Namespace\n"}).Write("."); err != nil {
		t.Fatal(err)
	}
	if _, err := Installers("v1.2.3", "example.test/app:1"); !errors.As(err, new(*MismatchError)) {
		t.Errorf("got %v, want a MismatchError", err)
	}
}

func TestNamespacedVariantLacksOnlyNodes(t *testing.T) {
	variant := read(t, "deploy/namespaced/*.yaml")
	for key, object := range variant {
		if object.GetNamespace() != "" || strings.HasPrefix(key, "Cluster") {
			t.Errorf("%s is not in the namespace of the user's choice", key)
		}
	}
	rules := slices.DeleteFunc(typed[rbacv1.ClusterRole](t, read(t, everything), "ClusterRole/valkeeper").Rules,
		func(rule rbacv1.PolicyRule) bool { return slices.Equal(rule.Resources, []string{"nodes"}) })
	expect(t, "the rules", typed[rbacv1.Role](t, variant, "Role/valkeeper").Rules, rules)
}

func TestAnOverlayChangesTheAgentsImageToo(t *testing.T) {
	const image = "example.test/valkeeper:v2"
	for _, base := range []string{"deploy", "deploy/namespaced"} {
		dir := t.TempDir()
		overlay := Files{"kustomization.yaml": `{resources: [` + base + `], namespace: team,
  images: [{name: valkeeper.dev/valkeeper, newName: example.test/valkeeper, newTag: v2}]}`}
		if err := errors.Join(overlay.Write(dir), os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS("deploy"))); err != nil {
			t.Fatal(err)
		}
		text, err := runTool(t, "KUBECTL", "", "kustomize", dir)
		if err != nil {
			t.Fatal(err)
		}
		got := parse(t, text)
		expect(t, base+": the number of objects", len(got), len(read(t, base+"/*.yaml")))
		container := typed[appsv1.Deployment](t, got, "Deployment/valkeeper").Spec.Template.Spec.Containers[0]
		expect(t, base+": the image", container.Image, image)
		expect(t, base+": the flag", container.Args[0], "--agent-image=$(AGENT_IMAGE)")
		expect(t, base+": the variable", container.Env[len(container.Env)-1], corev1.EnvVar{Name: "AGENT_IMAGE", Value: image})
		expect(t, base+": the subject's namespace", typed[rbacv1.RoleBinding](t, got, "RoleBinding/valkeeper-lease").Subjects[0].Namespace, "team")
	}
}
