package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	strictjson "sigs.k8s.io/json"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// ValidatePods returns what is wrong with the spec's pod templates.
func (in Instance) ValidatePods() field.ErrorList {
	_, errs := in.pod(Set{Shape: in.Spec.ServerShape()})
	if in.Spec.SentinelCount() > 0 {
		_, sentinelErrs := in.pod(Set{Sentinel: true, Shape: in.Spec.SentinelShape()})
		errs = append(errs, sentinelErrs...)
	}
	if in.Spec.Source != nil {
		_, followerErrs := in.Follower()
		errs = append(errs, followerErrs...)
	}
	for _, t := range []Transfer{
		{PodTemplate: in.Spec.Backups().PodTemplate, TemplatePath: field.NewPath("spec", "backup", "podTemplate")},
		{PodTemplate: ptr.Deref(in.Spec.RestoreFrom, api.RestoreFrom{}).PodTemplate, TemplatePath: field.NewPath("spec", "restoreFrom", "podTemplate")},
	} {
		if t.PodTemplate != nil {
			_, jobErrs := in.Job(t)
			errs = append(errs, jobErrs...)
		}
	}
	return errs
}

// pod is a set's pod template with the user's patch applied.
func (in Instance) pod(set Set) (corev1.PodTemplateSpec, field.ErrorList) {
	path := field.NewPath("spec", "podTemplate")
	if set.Sentinel && !in.Spec.SentinelsOnly {
		path = field.NewPath("spec", "sentinel", "podTemplate")
	}
	base := in.basePod(set)
	pod, errs := patched(base, set.Shape.PodTemplate, path)
	errs = slices.Concat(errs, metavalidation.ValidateLabels(without(pod.Labels, base.Labels), path.Child("metadata", "labels")),
		apivalidation.ValidateAnnotations(pod.Annotations, path.Child("metadata", "annotations")))
	in.fitPod(&pod.Spec, set)
	// These are no part of the pod's revision, and running pods get them in place. The user's patch outranks the others.
	annotations := merged(map[string]string{annotationSafeToEvict: in.evictableVolumes(set)}, in.Spec.CommonAnnotations, pod.Annotations)
	maps.DeleteFunc(annotations, func(key, value string) bool {
		ours, isOurs := base.Annotations[key]
		return isOurs && ours == value || spec.IsFixedAnnotation(key)
	})
	Common{Labels: without(merged(in.Spec.CommonLabels, pod.Labels), base.Labels), Annotations: annotations}.SetOn(&pod.ObjectMeta)
	return pod, errs
}

// patched applies the user's patch, which came from the field at path, and says what is wrong with it.
func patched(base corev1.PodTemplateSpec, template *runtime.RawExtension, path *field.Path) (corev1.PodTemplateSpec, field.ErrorList) {
	if template == nil {
		return base, nil
	}
	result, err := patch(base, template.Raw)
	if err != nil {
		return base, field.ErrorList{field.Forbidden(path, fmt.Sprintf("%v: it must be a patch of a pod template, with metadata and spec", err))}
	}
	// A patch puts what it adds first, but tools take the first container for the main one.
	if i := slices.IndexFunc(result.Spec.Containers, named(base.Spec.Containers[0].Name)); i > 0 {
		main := result.Spec.Containers[i]
		result.Spec.Containers = slices.Insert(slices.Delete(result.Spec.Containers, i, i+1), 0, main)
	}
	var errs field.ErrorList
	for _, name := range protectedChanges(base, result) {
		errs = append(errs, field.Forbidden(path.Child(name), "Valkeeper sets this itself: remove it"))
	}
	return result, errs
}

func patch(base corev1.PodTemplateSpec, raw []byte) (patched corev1.PodTemplateSpec, err error) {
	// The library panics on some malformed patches, such as one whose merge keys are maps.
	defer func() {
		if recover() != nil {
			err = errors.New("it is malformed")
		}
	}()
	original, err := json.Marshal(base)
	if err != nil {
		return patched, err
	}
	result, err := strategicpatch.StrategicMergePatch(original, raw, base)
	if err != nil {
		return patched, err
	}
	unknown, err := strictjson.UnmarshalStrict(result, &patched)
	if err == nil && len(unknown) > 0 {
		err = unknown[0]
	}
	return patched, err
}

func named(name string) func(corev1.Container) bool {
	return func(c corev1.Container) bool { return c.Name == name }
}

// protectedChanges returns the paths of the fields that a patch changed and may not.
func protectedChanges(base, patched corev1.PodTemplateSpec) []string {
	var paths []string
	protect := func(path string, unchanged bool) {
		if !unchanged {
			paths = append(paths, path)
		}
	}
	for section, pair := range map[string][2]map[string]string{
		"labels": {base.Labels, patched.Labels}, "annotations": {base.Annotations, patched.Annotations},
	} {
		for key := range merged(pair[0], pair[1]) {
			_, ours := pair[0][key]
			if strings.HasPrefix(key, api.GroupName+"/") || ours && section == "labels" {
				protect("metadata."+section+"["+key+"]", pair[0][key] == pair[1][key])
			}
		}
	}
	for _, volume := range patched.Spec.Volumes {
		protect("spec.volumes["+volume.Name+"]", volume.Name != names.DataVolume || containsAll(base.Spec.Volumes, volume))
	}
	for _, volume := range base.Spec.Volumes {
		protect("spec.volumes["+volume.Name+"]", containsAll(patched.Spec.Volumes, volume))
	}
	protect("spec.restartPolicy", base.Spec.RestartPolicy == "" || base.Spec.RestartPolicy == patched.Spec.RestartPolicy)
	protect("spec.hostNetwork", !patched.Spec.HostNetwork)
	protect("spec.hostPID", !patched.Spec.HostPID)
	protect("spec.shareProcessNamespace", !ptr.Deref(patched.Spec.ShareProcessNamespace, false))

	protectContainer := func(list string, before corev1.Container, containers []corev1.Container) {
		path := "spec." + list + "[" + before.Name + "]"
		i := slices.IndexFunc(containers, named(before.Name))
		if protect(path, i >= 0); i < 0 {
			return
		}
		after, same := containers[i], equality.Semantic.DeepEqual
		protect(path+".image", before.Image == after.Image)
		protect(path+".command", same(before.Command, after.Command))
		protect(path+".args", same(before.Args, after.Args))
		protect(path+".livenessProbe", same(before.LivenessProbe, after.LivenessProbe))
		protect(path+".readinessProbe", same(before.ReadinessProbe, after.ReadinessProbe))
		protect(path+".startupProbe", same(before.StartupProbe, after.StartupProbe))
		protect(path+".resources", before.Name != names.ServerContainer || same(before.Resources, after.Resources))
		protect(path+".env", containsAll(after.Env, before.Env...))
		protect(path+".ports", containsAll(after.Ports, before.Ports...))
		protect(path+".volumeMounts", containsAll(after.VolumeMounts, before.VolumeMounts...))
	}
	for _, container := range base.Spec.Containers {
		protectContainer("containers", container, patched.Spec.Containers)
	}
	for _, container := range base.Spec.InitContainers {
		protectContainer("initContainers", container, patched.Spec.InitContainers)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func containsAll[T any](list []T, items ...T) bool {
	return !slices.ContainsFunc(items, func(item T) bool {
		return !slices.ContainsFunc(list, func(other T) bool { return equality.Semantic.DeepEqual(item, other) })
	})
}
