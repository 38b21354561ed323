package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// annotationApplied holds a hash of what was last applied. It shows that a field has been dropped from what is wanted,
// which a comparison of the fields that remain cannot.
const annotationApplied = "valkeeper.dev/applied"

// RefusalMemory is how long the API server's refusal of a write stands before the same write is tried again.
const RefusalMemory = 10 * time.Second

type objectKey struct {
	kind       *Kind
	name, hash string
}

// applied is how an apply ended.
type applied struct {
	// version is the object's afterwards. While it stays, nothing has drifted, whatever a webhook made of the apply.
	version string
	refusal error
	at      time.Time
}

// TakenError is for a name that something else has.
type TakenError struct {
	Kind, Name string
	// Leaving is true when that is a leftover of a deleted resource of the same name, which will go by itself.
	Leaving bool
}

func (e *TakenError) Error() string {
	if e.Leaving {
		return fmt.Sprintf("waiting for %s %s, of an earlier resource of this name, to be deleted", e.Kind, e.Name)
	}
	return fmt.Sprintf("%s %s exists and belongs to something else: delete it, or choose another name", e.Kind, e.Name)
}

// RefusedError is the API server's refusal of an object, for a reason that trying again will not cure.
type RefusedError struct {
	Kind, Name string
	Err        error
}

func (e *RefusedError) Error() string {
	return fmt.Sprintf("Kubernetes refuses %s %s: %v", e.Kind, e.Name, e.Err)
}

func (e *RefusedError) Unwrap() error { return e.Err }

// IsRefused reports whether an error is a *RefusedError.
func IsRefused(err error) bool {
	_, refused := errors.AsType[*RefusedError](err)
	return refused
}

// CheckOwner returns a *TakenError unless an existing object is one that the owner may write: its own, or one with no
// owner that carries the instance's label, such as a retained volume claim.
func (k *Kind) CheckOwner(existing metav1.Object, owner metav1.OwnerReference, instance string) error {
	switch controller := metav1.GetControllerOfNoCopy(existing); {
	case controller == nil && existing.GetLabels()[api.LabelInstance] == instance, controller != nil && controller.UID == owner.UID:
		return nil
	default:
		leaving := controller != nil && controller.Kind == owner.Kind && controller.Name == owner.Name
		return &TakenError{Kind: k.name, Name: existing.GetName(), Leaving: leaving}
	}
}

// Existing returns the object of the wanted one's name, from the cache or else the API server, or nil if there is none.
// It fails with a *TakenError if that is not the owner's.
func (k *Kind) Existing(ctx context.Context, wanted Object, owner metav1.OwnerReference) (Object, error) {
	existing, cached := k.cached(wanted.GetNamespace(), wanted.GetName())
	if !cached {
		live, err := k.client.Namespace(wanted.GetNamespace()).Get(ctx, wanted.GetName(), metav1.GetOptions{})
		if err != nil {
			return nil, ignoreNotFound(err)
		}
		existing = live
	}
	return existing, k.CheckOwner(existing, owner, wanted.GetLabels()[api.LabelInstance])
}

// Apply makes an object have the wanted fields, and writes only if it has not. Fields that others have set stay,
// but not what they have added to our lists.
func (w *Writer) Apply(ctx context.Context, kind *Kind, wanted Object, owner metav1.OwnerReference) error {
	key := objectKey{kind, wanted.GetName(), spec.Digest(wanted)}
	w.mu.Lock()
	last := w.applied[key]
	w.mu.Unlock()
	if last.refusal != nil && time.Since(last.at) < RefusalMemory {
		return last.refusal
	}
	existing, err := kind.Existing(ctx, wanted, owner)
	if err != nil || existing != nil && (existing.GetResourceVersion() == last.version || existing.GetDeletionTimestamp() != nil) {
		return err
	}

	content, err := kind.applyContent(wanted)
	if err != nil {
		return err
	}
	result := applied{at: time.Now()}
	var saved *unstructured.Unstructured
	if existing != nil && kind.matches(existing, content) {
		result.version = existing.GetResourceVersion()
	} else if saved, err = w.apply(ctx, kind, content, wanted, existing != nil); isRefusal(err) {
		err = &RefusedError{kind.name, wanted.GetName(), err}
		result.refusal = err
	} else if err == nil {
		result.version = saved.GetResourceVersion()
		// A Secret's annotation does not show that other values are wanted now, so only memory tells that from drift.
		_, secret := wanted.(*corev1.Secret)
		if existing != nil && result.version != last.version && (!secret || last.version != "") {
			kind.tellOfDrift(existing, saved, content, owner)
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.applied == nil {
		w.applied = map[objectKey]applied{}
	}
	maps.DeleteFunc(w.applied, func(other objectKey, a applied) bool {
		return other.kind == kind && other.name == key.name && (a.refusal == nil || time.Since(a.at) > RefusalMemory)
	})
	w.applied[key] = result
	return err
}

// sorted returns a refusal as a *RefusedError, and any other error as it is.
func (k *Kind) sorted(name string, err error) error {
	if isRefusal(err) {
		return &RefusedError{k.name, name, err}
	}
	return err
}

func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}

func (w *Writer) apply(ctx context.Context, kind *Kind, content *unstructured.Unstructured, wanted Object, exists bool) (*unstructured.Unstructured, error) {
	send := func() (*unstructured.Unstructured, error) {
		options := metav1.ApplyOptions{FieldManager: fieldManager, Force: true}
		result, err := kind.client.Namespace(content.GetNamespace()).Apply(ctx, content.GetName(), content, options)
		if _, err := w.note(kind, result, err); err != nil {
			return nil, err
		}
		return w.dropAdditions(ctx, kind, result, content)
	}
	saved, err := send()
	// Ports merge by number, so one that was renumbered by hand would stay, and clash with ours by name. Nothing else
	// is patched: a type without the rest of a refused spec could be a load balancer without its source ranges.
	if service, ok := wanted.(*corev1.Service); ok && exists && apierrors.IsInvalid(err) {
		patch, _ := json.Marshal(map[string]corev1.ServiceSpec{"spec": {Ports: service.Spec.Ports}})
		if _, patchErr := w.Patch(ctx, kind, service.Namespace, service.Name, types.MergePatchType, patch); patchErr == nil {
			return send()
		}
	}
	return saved, err
}

func (k *Kind) applyContent(wanted Object) (*unstructured.Unstructured, error) {
	content, err := k.untyped(wanted)
	if err != nil {
		return nil, err
	}
	delete(content.Object, "status")
	hashed := maps.Clone(content.Object)
	// Only the keys of a Secret: a hash of a weak password must not be in its metadata.
	if secret, ok := wanted.(*corev1.Secret); ok {
		hashed["data"] = slices.Sorted(maps.Keys(secret.Data))
	}
	annotations := map[string]string{annotationApplied: spec.Digest(hashed)}
	maps.Copy(annotations, content.GetAnnotations())
	content.SetAnnotations(annotations)
	return content, nil
}

func (k *Kind) has(existing Object, wanted *unstructured.Unstructured) bool {
	content, err := k.untyped(existing)
	return err == nil && contains(content.Object, wanted.Object)
}

// contains reports whether decoded JSON has all that is wanted. It may have more: defaults, others' annotations, an
// injected container.
func contains(have, want any) bool {
	switch want := want.(type) {
	case nil:
		return true
	case map[string]any:
		have, _ := have.(map[string]any)
		for key, value := range want {
			if !containsField(key, have[key], value) {
				return false
			}
		}
		return true
	case []any:
		have, _ := have.([]any)
		if len(want) > 0 && !isObject(want[0]) {
			return reflect.DeepEqual(have, want) // One more argument or source range changes what the list means.
		}
		return containsInOrder(have, want)
	}
	return have == want
}

func containsField(name string, have, want any) bool {
	switch name {
	case "selector", "podSelector", "ingress":
		// One more key in a selector changes what it selects, and one more ingress rule what it lets in.
		return reflect.DeepEqual(have, want)
	case "ipFamilies":
		// The API server adds the second family of a dual-stack Service.
		haveList, _ := have.([]any)
		wantList, _ := want.([]any)
		return containsInOrder(haveList, wantList)
	}
	return contains(have, want)
}

// containsInOrder allows entries between the wanted ones, since webhooks inject containers, volumes and variables. Order
// counts, since init containers run in it and a variable can refer only to earlier ones.
func containsInOrder(have, want []any) bool {
	for _, had := range have {
		if len(want) > 0 && contains(had, want[0]) {
			want = want[1:]
		}
	}
	return len(want) == 0
}

func isObject(value any) bool {
	_, is := value.(map[string]any)
	return is
}
