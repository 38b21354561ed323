package framework

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Saved is an object as a backup tool keeps it.
type Saved struct {
	kind   Kind
	Object *unstructured.Unstructured
}

// Save reads an object, for PutBack or CreateCopy.
func (ns *Namespace) Save(t testing.TB, k Kind, name string) Saved {
	t.Helper()
	return Saved{k, Must(ns.Get(k, name))(t)}
}

// PutBack overwrites the objects with their saved versions.
func (ns *Namespace) PutBack(t testing.TB, objects ...Saved) {
	t.Helper()
	for _, s := range objects {
		s.Object.SetResourceVersion("")
		Must(ns.Objects(s.kind).Update(ctx, s.Object, metav1.UpdateOptions{}))(t)
	}
}

// CreateCopy makes the object here with no UID, owner or status, as Velero does.
func (ns *Namespace) CreateCopy(t testing.TB, s Saved) {
	t.Helper()
	copied := s.Object.DeepCopy()
	delete(copied.Object, "status")
	copied.Object["metadata"] = map[string]any{"name": s.Object.GetName()}
	copied.SetLabels(s.Object.GetLabels())
	copied.SetAnnotations(s.Object.GetAnnotations())
	Must(ns.Objects(s.kind).Create(ctx, copied, metav1.CreateOptions{}))(t)
}
