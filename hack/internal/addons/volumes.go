package addons

import (
	"context"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/hack/internal/kube"
)

// Provisioner is the name by which a StorageClass asks for these volumes.
const Provisioner = "valkeeper.dev/local"

const (
	wantedProvisionerAnnotation = "volume.kubernetes.io/storage-provisioner"
	selectedNodeAnnotation      = "volume.kubernetes.io/selected-node"
	provisionedByAnnotation     = "pv.kubernetes.io/provisioned-by"
)

// Volumes provides each claim with a folder on the node that the scheduler chose. Sizes are recorded, not enforced.
type Volumes struct {
	Client kube.Client
	// Folder gives the place of a volume, which has to be the same path here and on the node.
	Folder func(node, volume string) string
}

// Run provisions, expands and deletes volumes until ctx ends.
func (v Volumes) Run(ctx context.Context) error {
	l := newLoop(v.Client)
	listClaims := watch(ctx, l, "persistentvolumeclaims", &corev1.PersistentVolumeClaim{})
	listVolumes := watch(ctx, l, "persistentvolumes", &corev1.PersistentVolume{})
	return l.run(ctx, func() (errs []error) {
		volumes := map[string]*corev1.PersistentVolume{}
		for _, volume := range listVolumes() {
			if volume.Annotations[provisionedByAnnotation] == Provisioner {
				volumes[volume.Name] = volume
				errs = append(errs, v.reclaim(ctx, volume))
			}
		}
		for _, claim := range listClaims() {
			if volume, bound := volumes[claim.Spec.VolumeName]; bound {
				errs = append(errs, v.expand(ctx, claim, volume))
			} else if awaitsVolume(claim) && volumes[volumeName(claim)] == nil {
				errs = append(errs, v.provision(ctx, claim))
			}
		}
		return errs
	})
}

func awaitsVolume(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil && claim.Spec.StorageClassName != nil &&
		claim.Annotations[wantedProvisionerAnnotation] == Provisioner && claim.Annotations[selectedNodeAnnotation] != ""
}

func volumeName(claim *corev1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

func (v Volumes) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	node, name := claim.Annotations[selectedNodeAnnotation], volumeName(claim)
	folder := v.Folder(node, name)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	if err := os.Chmod(folder, 0o777); err != nil {
		return err
	}
	onNode := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}
	err := v.Client.Post().Resource("persistentvolumes").Body(&corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{provisionedByAnnotation: Provisioner}},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName:              *claim.Spec.StorageClassName,
			AccessModes:                   claim.Spec.AccessModes,
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
			ClaimRef:                      &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			PersistentVolumeSource:        corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: folder}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{onNode}}},
			}},
		},
	}).Do(ctx).Error()
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (v Volumes) expand(ctx context.Context, claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) error {
	wanted := *claim.Spec.Resources.Requests.Storage()
	if claim.Status.Phase != corev1.ClaimBound || wanted.Cmp(*claim.Status.Capacity.Storage()) <= 0 {
		return nil
	}
	size := corev1.ResourceList{corev1.ResourceStorage: wanted}
	volume.Spec.Capacity = size
	if err := v.Client.Put().Resource("persistentvolumes").Name(volume.Name).Body(volume).Do(ctx).Error(); err != nil {
		return err
	}
	claim.Status.Capacity = size
	return v.Client.Put().Namespace(claim.Namespace).Resource("persistentvolumeclaims").Name(claim.Name).
		SubResource("status").Body(claim).Do(ctx).Error()
}

func (v Volumes) reclaim(ctx context.Context, volume *corev1.PersistentVolume) error {
	if volume.Status.Phase != corev1.VolumeReleased || volume.DeletionTimestamp != nil ||
		volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return nil
	}
	if folder, ok := v.ownFolder(volume); ok {
		if err := os.RemoveAll(folder); err != nil {
			return err
		}
	}
	err := v.Client.Delete().Resource("persistentvolumes").Name(volume.Name).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// ownFolder keeps a hand-written volume that borrows the annotation from having its path deleted as root.
func (v Volumes) ownFolder(volume *corev1.PersistentVolume) (string, bool) {
	if volume.Spec.Local == nil {
		return "", false
	}
	folder := volume.Spec.Local.Path
	matches, err := filepath.Match(v.Folder("*", volume.Name), folder)
	return folder, err == nil && matches
}
