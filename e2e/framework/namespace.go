package framework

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

// Kind is a type of object, for the calls that work on any.
type Kind struct {
	Name     string
	resource schema.GroupVersionResource
}

// NewKind describes a type of object.
func NewKind(name, group, version, resource string) Kind {
	return Kind{name, schema.GroupVersionResource{Group: group, Version: version, Resource: resource}}
}

// The kinds that most tests use.
var (
	Valkeys      = NewKind("Valkey", "valkeeper.dev", "v1alpha1", "valkeys")
	ValkeyUsers  = NewKind("ValkeyUser", "valkeeper.dev", "v1alpha1", "valkeyusers")
	StatefulSets = NewKind("StatefulSet", "apps", "v1", "statefulsets")
	Budgets      = NewKind("PodDisruptionBudget", "policy", "v1", "poddisruptionbudgets")
	Pods         = NewKind("Pod", "", "v1", "pods")
	Services     = NewKind("Service", "", "v1", "services")
	Secrets      = NewKind("Secret", "", "v1", "secrets")
	ConfigMaps   = NewKind("ConfigMap", "", "v1", "configmaps")
	Claims       = NewKind("PersistentVolumeClaim", "", "v1", "persistentvolumeclaims")
	events       = NewKind("Event", "", "v1", "events")

	ValkeySentinels = NewKind("ValkeySentinel", "valkeeper.dev", "v1alpha1", "valkeysentinels")
	NetworkPolicies = NewKind("NetworkPolicy", "networking.k8s.io", "v1", "networkpolicies")
)

// Namespace belongs to one test, and enforces restricted Pod Security.
type Namespace struct {
	Name    string
	site    site
	created time.Time
	Clients map[string]*Client // by pod name
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// NewNamespace makes a namespace that is deleted, without waiting, when the test ends.
func NewNamespace(t testing.TB) *Namespace {
	t.Helper()
	return firstSite.newNamespace(t)
}

func (s site) newNamespace(t testing.TB) *Namespace {
	t.Helper()
	prefix := notInLabel.ReplaceAllString(strings.ToLower(t.Name()), "-")
	created := Must(s.kube().CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		GenerateName: prefix[:min(len(prefix), 40)] + "-",
		Labels:       map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}, metav1.CreateOptions{}))(t)
	ns := &Namespace{Name: created.Name, site: s, created: time.Now(), Clients: map[string]*Client{}}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(ns.report())
		}
		// Deleting the instances first frees the machine for the next test some seconds sooner. A hundred of them can outlast
		// one request, and then go with the namespace.
		if err := ns.Objects(Valkeys).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}); !errors.Is(err, context.DeadlineExceeded) {
			Require(t, err)
		}
		ns.StartDeletion(t)
	})
	Eventually(t, "the default ServiceAccount", func() error {
		_, err := ns.site.kube().CoreV1().ServiceAccounts(ns.Name).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
	return ns
}

// StartDeletion deletes the namespace, and does not wait.
func (ns *Namespace) StartDeletion(t testing.TB) {
	t.Helper()
	if err := ns.site.kube().CoreV1().Namespaces().Delete(ctx, ns.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		Require(t, err)
	}
}

// AwaitDeletion waits until the namespace is gone.
func (ns *Namespace) AwaitDeletion(t testing.TB) {
	t.Helper()
	Eventually(t, "namespace "+ns.Name+" to go", func() error {
		left, err := ns.site.kube().CoreV1().Namespaces().Get(ctx, ns.Name, metav1.GetOptions{})
		if err == nil {
			return fmt.Errorf("it is %s: %v", left.Status.Phase, left.Status.Conditions)
		}
		return Absent(left, err)
	})
}

// Objects returns a dynamic client for one kind in the namespace.
func (ns *Namespace) Objects(k Kind) dynamic.ResourceInterface {
	return connections[ns.site].untyped.Resource(k.resource).Namespace(ns.Name)
}

// Get reads an object.
func (ns *Namespace) Get(k Kind, name string) (*unstructured.Unstructured, error) {
	return ns.Objects(k).Get(ctx, name, metav1.GetOptions{})
}

// List returns all objects of a kind.
func (ns *Namespace) List(t testing.TB, k Kind) []unstructured.Unstructured {
	t.Helper()
	return Must(ns.Objects(k).List(ctx, metav1.ListOptions{}))(t).Items
}

// Create makes an object whose spec is the merger of the YAML fragments.
func (ns *Namespace) Create(t testing.TB, k Kind, name string, spec ...string) error {
	t.Helper()
	return ns.CreateWith(t, k, map[string]any{"name": name}, spec...)
}

// CreateWith is Create with further metadata.
func (ns *Namespace) CreateWith(t testing.TB, k Kind, metadata map[string]any, spec ...string) error {
	t.Helper()
	_, err := ns.Objects(k).Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": k.resource.GroupVersion().String(),
		"kind":       k.Name,
		"metadata":   metadata,
		"spec":       MergeYAML(t, spec...),
	}}, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
	return err
}

// Patch applies a merge patch that is written in YAML.
func (ns *Namespace) Patch(t testing.TB, k Kind, name, patch string, subresource ...string) error {
	t.Helper()
	return ns.patchWith(t, k, name, MergeYAML(t, patch), subresource...)
}

// EditSpec merges the YAML fragments into the spec. A null removes a field.
func (ns *Namespace) EditSpec(t testing.TB, k Kind, name string, spec ...string) error {
	t.Helper()
	return ns.patchWith(t, k, name, map[string]any{"spec": MergeYAML(t, spec...)})
}

// Annotate sets one annotation.
func (ns *Namespace) Annotate(t testing.TB, k Kind, name, key, value string) {
	t.Helper()
	Require(t, ns.Patch(t, k, name, fmt.Sprintf("metadata: {annotations: {%q: %q}}", key, value)))
}

func (ns *Namespace) patchWith(t testing.TB, k Kind, name string, patch map[string]any, subresource ...string) error {
	t.Helper()
	options := metav1.PatchOptions{FieldValidation: metav1.FieldValidationStrict}
	_, err := ns.Objects(k).Patch(ctx, name, types.MergePatchType, Must(json.Marshal(patch))(t), options, subresource...)
	return err
}

// Delete deletes an object, and does not wait.
func (ns *Namespace) Delete(t testing.TB, k Kind, name string) {
	t.Helper()
	Require(t, ns.Objects(k).Delete(ctx, name, metav1.DeleteOptions{}))
}

// AwaitAbsent waits until the object is gone.
func (ns *Namespace) AwaitAbsent(t testing.TB, k Kind, name string) {
	t.Helper()
	Eventually(t, fmt.Sprintf("%s %s to go", k.Name, name), func() error { return Absent(ns.Get(k, name)) })
}

// AwaitReplacement runs remove, and waits for another object of the same name.
func (ns *Namespace) AwaitReplacement(t testing.TB, k Kind, name string, remove func()) {
	t.Helper()
	old := Must(ns.Get(k, name))(t).GetUID()
	remove()
	Eventually(t, fmt.Sprintf("a new %s %s", k.Name, name), func() error {
		object, err := ns.Get(k, name)
		if err == nil && object.GetUID() == old {
			return fmt.Errorf("UID %s is still there", old)
		}
		return err
	})
}

// HasAnnotation passes if the presence of the annotation is as wanted.
func (ns *Namespace) HasAnnotation(k Kind, name, key string, want bool) error {
	object, err := ns.Get(k, name)
	if err != nil {
		return err
	}
	_, found := object.GetAnnotations()[key]
	return Equal(fmt.Sprintf("the presence of %s on %s", key, name), found, want)
}

// Secret returns the data of a Secret.
func (ns *Namespace) Secret(t testing.TB, name string) map[string][]byte {
	t.Helper()
	return Must(ns.site.kube().CoreV1().Secrets(ns.Name).Get(ctx, name, metav1.GetOptions{}))(t).Data
}

// ServiceIP returns the cluster IP of a Service.
func (ns *Namespace) ServiceIP(t testing.TB, name string) string {
	t.Helper()
	return Must(ns.site.kube().CoreV1().Services(ns.Name).Get(ctx, name, metav1.GetOptions{}))(t).Spec.ClusterIP
}

// AwaitEvent waits for an Event of that reason whose message matches the pattern.
func (ns *Namespace) AwaitEvent(t testing.TB, reason, pattern string) corev1.Event {
	t.Helper()
	var found corev1.Event
	Eventually(t, "an Event "+reason, func() error {
		err := fmt.Errorf("no Event has the reason %s", reason)
		list := Must(ns.site.kube().CoreV1().Events(ns.Name).List(ctx, metav1.ListOptions{FieldSelector: "reason=" + reason}))(t)
		for _, found = range list.Items {
			if err = Matches("its message", found.Message, pattern); err == nil {
				break
			}
		}
		return err
	})
	return found
}

// MergeYAML merges YAML mappings at every depth. Later fragments win.
func MergeYAML(t testing.TB, fragments ...string) map[string]any {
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

// Kubectl runs kubectl in the namespace.
func (ns *Namespace) Kubectl(args ...string) (string, error) {
	return ns.site.kubectl("", append([]string{"--namespace", ns.Name}, args...)...)
}

// AwaitNone waits until no object of the kind matches the label selector.
func (ns *Namespace) AwaitNone(t testing.TB, k Kind, selector string) {
	t.Helper()
	Eventually(t, "each "+k.Name+" to go", func() error {
		if left := Must(ns.Objects(k).List(ctx, metav1.ListOptions{LabelSelector: selector}))(t).Items; len(left) > 0 {
			return fmt.Errorf("%s is left", left[0].GetName())
		}
		return nil
	})
}
