package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	kubejson "k8s.io/apimachinery/pkg/util/json"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// podSpecPath is where a list is ours even while we leave it empty: a podTemplate is the way to fill it.
const podSpecPath = "spec.template.spec."

// othersFields returns the records of what other clients have written to an object, apart from its status.
func othersFields(object metav1.Object) []metav1.ManagedFieldsEntry {
	var others []metav1.ManagedFieldsEntry
	for _, entry := range object.GetManagedFields() {
		if entry.Manager != fieldManager && entry.Subresource == "" && entry.FieldsV1 != nil {
			others = append(others, entry)
		}
	}
	return others
}

// fieldSet is a tree of managed fields. A name is "f:" and a field, or "k:" and the key of a list's entry.
type fieldSet map[string]fieldSet

// cleaned is an object's spec without what other clients have added to our lists.
type cleaned struct {
	spec map[string]any
	// lists are the paths of those that had something.
	lists []string
}

// clean goes by the managed fields. Defaults and what a mutating webhook injects are no client's, and so they stay.
func (k *Kind) clean(existing Object, wanted *unstructured.Unstructured) cleaned {
	others := othersFields(existing)
	if len(others) == 0 {
		return cleaned{}
	}
	content, err := k.untyped(existing)
	have, hasSpec := content.Object["spec"].(map[string]any)
	if err != nil || !hasSpec {
		return cleaned{}
	}
	want, _ := wanted.Object["spec"].(map[string]any)
	c := cleaned{spec: runtime.DeepCopyJSON(have)}
	for _, entry := range others {
		var theirs fieldSet
		if encoded, err := entry.FieldsV1.MarshalJSON(); err == nil && json.Unmarshal(encoded, &theirs) == nil {
			c.object("spec", c.spec, want, theirs["f:spec"])
		}
	}
	slices.Sort(c.lists)
	c.lists = slices.Compact(c.lists)
	return c
}

func (c *cleaned) object(path string, have, want map[string]any, theirs fieldSet) {
	for name, value := range have {
		below, touched := theirs["f:"+name]
		if !touched {
			continue
		}
		switch path := path + "." + name; value := value.(type) {
		case map[string]any:
			if wanted, ours := want[name].(map[string]any); ours {
				c.object(path, value, wanted, below)
			}
		case []any:
			if wanted, ours := want[name].([]any); ours || strings.HasPrefix(path, podSpecPath) {
				have[name] = c.list(path, value, wanted, below)
			}
		}
	}
}

func (c *cleaned) list(path string, have, want []any, theirs fieldSet) []any {
	// A list without keys is managed as a whole.
	if len(theirs) == 0 && !slices.EqualFunc(have, want, contains) {
		c.lists = append(c.lists, path)
		return want
	}
	for name, below := range theirs {
		var key map[string]any
		if encoded, keyed := strings.CutPrefix(name, "k:"); !keyed || kubejson.Unmarshal([]byte(encoded), &key) != nil {
			continue
		}
		had, at := entryOf(have, key)
		if wanted, _ := entryOf(want, key); wanted != nil {
			c.object(path, had, wanted, below)
		} else if had != nil {
			have, c.lists = slices.Delete(have, at, at+1), append(c.lists, path)
		}
	}
	return have
}

// entryOf finds a list's entry by its key, or returns nil. A wanted one may leave a part of the key to its default, as a
// port does its protocol.
func entryOf(list []any, key map[string]any) (map[string]any, int) {
	for i, item := range list {
		entry, matches := item.(map[string]any)
		for field, value := range key {
			matches = matches && (entry[field] == nil || entry[field] == value)
		}
		if matches {
			return entry, i
		}
	}
	return nil, -1
}

// dropAdditions follows an apply, which takes no other client's entry out of a list.
func (w *Writer) dropAdditions(ctx context.Context, kind *Kind, applied, wanted *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	c := kind.clean(applied, wanted)
	if len(c.lists) == 0 {
		return applied, nil
	}
	patch, err := json.Marshal([]map[string]any{
		{"op": "replace", "path": "/metadata/resourceVersion", "value": applied.GetResourceVersion()}, // A precondition.
		{"op": "replace", "path": "/spec", "value": c.spec},
	})
	if err != nil {
		return nil, err
	}
	result, err := kind.client.Namespace(applied.GetNamespace()).Patch(ctx, applied.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	_, err = w.note(kind, result, err)
	return result, err
}

// matches reports whether an object has what is wanted, and nothing of another client's in our lists.
func (k *Kind) matches(existing Object, wanted *unstructured.Unstructured) bool {
	return k.has(existing, wanted) && len(k.clean(existing, wanted).lists) == 0
}

// reverted says what a write has put back, or "". It is no drift when something else is wanted than at the last apply,
// or when the write cured nothing, as where a webhook insists on a value of its own.
func (k *Kind) reverted(before, after Object, wanted *unstructured.Unstructured) string {
	if before.GetAnnotations()[annotationApplied] != wanted.GetAnnotations()[annotationApplied] {
		return ""
	}
	if lists := k.clean(before, wanted).lists; len(lists) > len(k.clean(after, wanted).lists) {
		return fmt.Sprintf("put back %s of %s %s, which had been changed by hand", strings.Join(lists, ", "), k.name, wanted.GetName())
	}
	if !k.has(before, wanted) && k.has(after, wanted) {
		return fmt.Sprintf("put back %s %s, which had been changed by hand", k.name, wanted.GetName())
	}
	return ""
}

// tellOfDrift gives the owner an Event if a write has put something back.
func (k *Kind) tellOfDrift(before, after Object, wanted *unstructured.Unstructured, owner metav1.OwnerReference) {
	if message := k.reverted(before, after, wanted); message != "" {
		about := &corev1.ObjectReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: wanted.GetNamespace(), Name: owner.Name, UID: owner.UID}
		k.cluster.Events.Event(about, corev1.EventTypeWarning, api.EventDriftReverted, message)
	}
}
