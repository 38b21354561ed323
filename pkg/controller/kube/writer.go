package kube

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const (
	fieldManager = "valkeeper"
	// catchUpLimit ends the wait for a write that no watch will ever show.
	catchUpLimit = 2 * time.Second
	awaitLimit   = 250 * time.Millisecond
)

// Writer makes the writes of the reconciles of one resource, and remembers them so that the next reconcile does not act on a
// cache that has not seen them. The zero value is ready to use.
type Writer struct {
	mu        sync.Mutex
	written   map[*Kind]uint64
	writtenAt time.Time
	applied   map[objectKey]applied
}

// CaughtUp reports whether the caches show every write made so far.
func (w *Writer) CaughtUp() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for kind, written := range w.written {
		if !kind.shows(written) && time.Since(w.writtenAt) < catchUpLimit {
			return false
		}
	}
	w.written = nil
	return true
}

// Await returns once one cache shows every write made so far, or after a short while.
func (w *Writer) Await(ctx context.Context, kind *Kind) {
	w.mu.Lock()
	written := w.written[kind]
	w.mu.Unlock()
	if written != 0 {
		shown := func(context.Context) (bool, error) { return kind.shows(written), nil }
		_ = wait.PollUntilContextTimeout(ctx, 2*time.Millisecond, awaitLimit, true, shown) // Callers cope with a cache that lags.
	}
}

// note remembers the result of a write and returns its resource version.
func (w *Writer) note(kind *Kind, result *unstructured.Unstructured, err error) (string, error) {
	if err != nil {
		return "", err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.written == nil {
		w.written = map[*Kind]uint64{}
	}
	w.written[kind], w.writtenAt = max(w.written[kind], Version(result)), time.Now()
	return result.GetResourceVersion(), nil
}

func (k *Kind) untyped(object Object) (*unstructured.Unstructured, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	result := &unstructured.Unstructured{Object: content}
	result.SetGroupVersionKind(k.resource.GroupVersion().WithKind(k.name))
	return result, err
}

// Save creates an object, or replaces it if it has a resource version, and sets that to the new one. It fails with a
// conflict if anyone has written in between.
func (w *Writer) Save(ctx context.Context, kind *Kind, object Object) error {
	content, err := kind.untyped(object)
	if err != nil {
		return err
	}
	client := kind.client.Namespace(object.GetNamespace())
	if object.GetResourceVersion() == "" {
		content, err = client.Create(ctx, content, metav1.CreateOptions{FieldManager: fieldManager})
	} else {
		content, err = client.Update(ctx, content, metav1.UpdateOptions{FieldManager: fieldManager})
	}
	saved, err := w.note(kind, content, err)
	if err == nil {
		object.SetResourceVersion(saved)
	}
	return kind.sorted(object.GetName(), err)
}

// TryCreate asks whether an object could be created, if its name were free. The API server looks at the name last.
func (w *Writer) TryCreate(ctx context.Context, kind *Kind, object Object) error {
	content, err := kind.untyped(object)
	if err != nil {
		return err
	}
	_, err = kind.client.Namespace(object.GetNamespace()).Create(ctx, content, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return kind.sorted(object.GetName(), err)
}

// SaveStatus replaces an object's status.
func (w *Writer) SaveStatus(ctx context.Context, kind *Kind, object Object) error {
	content, err := kind.untyped(object)
	if err != nil {
		return err
	}
	content, err = kind.client.Namespace(object.GetNamespace()).UpdateStatus(ctx, content, metav1.UpdateOptions{FieldManager: fieldManager})
	_, err = w.note(kind, content, err)
	return ignoreNotFound(err)
}

// Metadata is a patch of an object's metadata. A nil value removes its key.
type Metadata struct {
	// UID and ResourceVersion are preconditions.
	UID             types.UID          `json:"uid,omitempty"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Labels          map[string]*string `json:"labels,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
	Finalizers      []string           `json:"finalizers,omitzero"`
}

// PatchMetadata changes an object's metadata and returns its new resource version. An object that is gone is no error.
func (w *Writer) PatchMetadata(ctx context.Context, kind *Kind, namespace, name string, change Metadata) (string, error) {
	patch, err := json.Marshal(map[string]Metadata{"metadata": change})
	if err != nil {
		return "", err
	}
	saved, err := w.Patch(ctx, kind, namespace, name, types.MergePatchType, patch)
	if cause, ok := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid); ok && cause.Field == "metadata.uid" {
		return "", ErrStale // The name is another object's by now.
	}
	return saved, kind.sorted(name, ignoreNotFound(err))
}

// Patch sends a patch and returns the object's new resource version.
func (w *Writer) Patch(ctx context.Context, kind *Kind, namespace, name string, format types.PatchType, patch []byte, subresource ...string) (string, error) {
	result, err := kind.client.Namespace(namespace).Patch(ctx, name, format, patch, metav1.PatchOptions{FieldManager: fieldManager}, subresource...)
	return w.note(kind, result, err)
}

// HasFinalizer reports whether an object carries Valkeeper's finalizer.
func HasFinalizer(object metav1.Object) bool {
	return slices.Contains(object.GetFinalizers(), api.Finalizer)
}

// SetFinalizer adds or removes Valkeeper's finalizer if need be, and updates the object, which must be the caller's own.
func (w *Writer) SetFinalizer(ctx context.Context, kind *Kind, object metav1.Object, wanted bool) error {
	if HasFinalizer(object) == wanted {
		return nil
	}
	finalizers := slices.DeleteFunc(append([]string{}, object.GetFinalizers()...), func(f string) bool { return f == api.Finalizer })
	if wanted {
		finalizers = append(finalizers, api.Finalizer)
	}
	change := Metadata{ResourceVersion: object.GetResourceVersion(), Finalizers: finalizers}
	saved, err := w.PatchMetadata(ctx, kind, object.GetNamespace(), object.GetName(), change)
	if err == nil {
		object.SetFinalizers(finalizers)
		object.SetResourceVersion(saved)
	}
	return err
}

// Delete removes the object with the given UID, and no later one of its name. A grace period of nil is the object's own.
func (w *Writer) Delete(ctx context.Context, kind *Kind, namespace, name string, uid types.UID, grace *int64) error {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(uid)), GracePeriodSeconds: grace}
	options.PropagationPolicy = new(metav1.DeletePropagationBackground) // A Job would leave its pods behind.
	return ignoreNotFound(kind.client.Namespace(namespace).Delete(ctx, name, options))
}

// Orphan removes the object with the given UID, and leaves what it owns.
func (w *Writer) Orphan(ctx context.Context, kind *Kind, namespace, name string, uid types.UID) error {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(uid)), PropagationPolicy: new(metav1.DeletePropagationOrphan)}
	err := kind.client.Namespace(namespace).Delete(ctx, name, options)
	if apierrors.IsConflict(err) {
		return ErrStale
	}
	return ignoreNotFound(err)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
