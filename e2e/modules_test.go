package e2e

import (
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// withModule loads the module that provideModule has put in the namespace.
const withModule = `
modules: [{path: /modules/hello.so}]
podTemplate:
  spec:
    volumes: [{name: modules, configMap: {name: modules, defaultMode: 0555}}]
    containers: [{name: valkey, volumeMounts: [{name: modules, mountPath: /modules}]}]`

func (ns *namespace) provideModule(t testing.TB) {
	t.Helper()
	library := filepath.Join(t.TempDir(), "hello.so")
	must(runCommand("cc", "-shared", "-fPIC", "-nostdlib", "-fno-stack-protector", "-o", library, "testdata/module.c"))(t)
	must(kube.CoreV1().ConfigMaps(ns.name).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "modules"},
		BinaryData: map[string][]byte{"hello.so": must(os.ReadFile(library))(t)},
	}, metav1.CreateOptions{}))(t)
}

func TestModules(t *testing.T) {
	t.Parallel()
	in := newInstance(t)
	in.ns.provideModule(t)

	in.underLedger(t, keepsAcknowledged, func() { in.change(t, withModule) })
	require(t, in.allAnswer(t, in.defaultLogin(t), "hello.answer", "^42$"))

	who := in.createUser(t, "app", rulesSpec("+ping +hello.answer")).awaitReady(t)
	require(t, in.allAnswer(t, who, "hello.answer", "^42$"))

	replica := in.replica(t, 0)
	in.deletePods(t, gracefully, replica)
	require(t, matches("the first answer", in.firstAnswer(t, who, replica), pong))
	require(t, in.answers(t, who, replica, "hello.answer", "^42$"))
}
