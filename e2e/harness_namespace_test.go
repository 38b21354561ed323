package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"
)

// kind is a type of object, for the calls that work on any.
type kind struct {
	name     string
	resource schema.GroupVersionResource
}

func newKind(name, group, version, resource string) kind {
	return kind{name, schema.GroupVersionResource{Group: group, Version: version, Resource: resource}}
}

var (
	valkeys      = newKind("Valkey", "valkeeper.dev", "v1alpha1", "valkeys")
	valkeyUsers  = newKind("ValkeyUser", "valkeeper.dev", "v1alpha1", "valkeyusers")
	statefulSets = newKind("StatefulSet", "apps", "v1", "statefulsets")
	budgets      = newKind("PodDisruptionBudget", "policy", "v1", "poddisruptionbudgets")
	pods         = newKind("Pod", "", "v1", "pods")
	services     = newKind("Service", "", "v1", "services")
	secrets      = newKind("Secret", "", "v1", "secrets")
	configMaps   = newKind("ConfigMap", "", "v1", "configmaps")
	claims       = newKind("PersistentVolumeClaim", "", "v1", "persistentvolumeclaims")
	events       = newKind("Event", "", "v1", "events")

	valkeySentinels = newKind("ValkeySentinel", "valkeeper.dev", "v1alpha1", "valkeysentinels")
	networkPolicies = newKind("NetworkPolicy", "networking.k8s.io", "v1", "networkpolicies")
)

// namespace belongs to one test, and enforces restricted Pod Security.
type namespace struct {
	name    string
	created time.Time
	clients map[string]*client // by pod name
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// newNamespace makes a namespace that is deleted, without waiting, when the test ends.
func newNamespace(t testing.TB) *namespace {
	t.Helper()
	prefix := notInLabel.ReplaceAllString(strings.ToLower(t.Name()), "-")
	created := must(kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		GenerateName: prefix[:min(len(prefix), 40)] + "-",
		Labels:       map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}, metav1.CreateOptions{}))(t)
	ns := &namespace{name: created.Name, created: time.Now(), clients: map[string]*client{}}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(ns.report())
		}
		// Deleting the instances first frees the machine for the next test some seconds sooner. A hundred of them can outlast
		// one request, and then go with the namespace.
		if err := ns.objects(valkeys).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}); !errors.Is(err, context.DeadlineExceeded) {
			require(t, err)
		}
		ns.startDeletion(t)
	})
	eventually(t, "the default ServiceAccount", func() error {
		_, err := kube.CoreV1().ServiceAccounts(ns.name).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
	return ns
}

func (ns *namespace) startDeletion(t testing.TB) {
	t.Helper()
	if err := kube.CoreV1().Namespaces().Delete(ctx, ns.name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		require(t, err)
	}
}

func (ns *namespace) awaitDeletion(t testing.TB) {
	t.Helper()
	eventually(t, "namespace "+ns.name+" to go", func() error {
		left, err := kube.CoreV1().Namespaces().Get(ctx, ns.name, metav1.GetOptions{})
		if err == nil {
			return fmt.Errorf("it is %s: %v", left.Status.Phase, left.Status.Conditions)
		}
		return absent(left, err)
	})
}

func (ns *namespace) objects(k kind) dynamic.ResourceInterface {
	return untyped.Resource(k.resource).Namespace(ns.name)
}

func (ns *namespace) get(k kind, name string) (*unstructured.Unstructured, error) {
	return ns.objects(k).Get(ctx, name, metav1.GetOptions{})
}

func (ns *namespace) list(t testing.TB, k kind) []unstructured.Unstructured {
	t.Helper()
	return must(ns.objects(k).List(ctx, metav1.ListOptions{}))(t).Items
}

// create makes an object whose spec is the merger of the YAML fragments.
func (ns *namespace) create(t testing.TB, k kind, name string, spec ...string) error {
	t.Helper()
	return ns.createWith(t, k, map[string]any{"name": name}, spec...)
}

func (ns *namespace) createWith(t testing.TB, k kind, metadata map[string]any, spec ...string) error {
	t.Helper()
	_, err := ns.objects(k).Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": k.resource.GroupVersion().String(),
		"kind":       k.name,
		"metadata":   metadata,
		"spec":       mergeYAML(t, spec...),
	}}, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
	return err
}

// patch applies a merge patch that is written in YAML.
func (ns *namespace) patch(t testing.TB, k kind, name, patch string, subresource ...string) error {
	t.Helper()
	return ns.patchWith(t, k, name, mergeYAML(t, patch), subresource...)
}

// editSpec merges the YAML fragments into the spec. A null removes a field.
func (ns *namespace) editSpec(t testing.TB, k kind, name string, spec ...string) error {
	t.Helper()
	return ns.patchWith(t, k, name, map[string]any{"spec": mergeYAML(t, spec...)})
}

func (ns *namespace) annotate(t testing.TB, k kind, name, key, value string) {
	t.Helper()
	require(t, ns.patch(t, k, name, fmt.Sprintf("metadata: {annotations: {%q: %q}}", key, value)))
}

func (ns *namespace) patchWith(t testing.TB, k kind, name string, patch map[string]any, subresource ...string) error {
	t.Helper()
	options := metav1.PatchOptions{FieldValidation: metav1.FieldValidationStrict}
	_, err := ns.objects(k).Patch(ctx, name, types.MergePatchType, must(json.Marshal(patch))(t), options, subresource...)
	return err
}

func (ns *namespace) delete(t testing.TB, k kind, name string) {
	t.Helper()
	require(t, ns.objects(k).Delete(ctx, name, metav1.DeleteOptions{}))
}

func (ns *namespace) awaitAbsent(t testing.TB, k kind, name string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s %s to go", k.name, name), func() error { return absent(ns.get(k, name)) })
}

// awaitReplacement runs remove, and waits for another object of the same name.
func (ns *namespace) awaitReplacement(t testing.TB, k kind, name string, remove func()) {
	t.Helper()
	old := must(ns.get(k, name))(t).GetUID()
	remove()
	eventually(t, fmt.Sprintf("a new %s %s", k.name, name), func() error {
		object, err := ns.get(k, name)
		if err == nil && object.GetUID() == old {
			return fmt.Errorf("UID %s is still there", old)
		}
		return err
	})
}

// hasAnnotation passes if the presence of the annotation is as wanted.
func (ns *namespace) hasAnnotation(k kind, name, key string, want bool) error {
	object, err := ns.get(k, name)
	if err != nil {
		return err
	}
	_, found := object.GetAnnotations()[key]
	return equal(fmt.Sprintf("the presence of %s on %s", key, name), found, want)
}

func (ns *namespace) secret(t testing.TB, name string) map[string][]byte {
	t.Helper()
	return must(kube.CoreV1().Secrets(ns.name).Get(ctx, name, metav1.GetOptions{}))(t).Data
}

func (ns *namespace) serviceIP(t testing.TB, name string) string {
	t.Helper()
	return must(kube.CoreV1().Services(ns.name).Get(ctx, name, metav1.GetOptions{}))(t).Spec.ClusterIP
}

// awaitEvent waits for an Event of that reason whose message matches the pattern.
func (ns *namespace) awaitEvent(t testing.TB, reason, pattern string) corev1.Event {
	t.Helper()
	var found corev1.Event
	eventually(t, "an Event "+reason, func() error {
		err := fmt.Errorf("no Event has the reason %s", reason)
		list := must(kube.CoreV1().Events(ns.name).List(ctx, metav1.ListOptions{FieldSelector: "reason=" + reason}))(t)
		for _, found = range list.Items {
			if err = matches("its message", found.Message, pattern); err == nil {
				break
			}
		}
		return err
	})
	return found
}

func mergeYAML(t testing.TB, fragments ...string) map[string]any {
	t.Helper()
	merged := map[string]any{}
	for _, fragment := range fragments {
		var fields map[string]any
		if err := yaml.Unmarshal([]byte(fragment), &fields); err != nil {
			t.Fatalf("parse %q: %v", fragment, err)
		}
		mergeInto(merged, fields)
	}
	return merged
}

func mergeInto(into, from map[string]any) {
	for key, value := range from {
		old, wasMap := into[key].(map[string]any)
		if added, isMap := value.(map[string]any); wasMap && isMap {
			mergeInto(old, added)
		} else {
			into[key] = value
		}
	}
}
