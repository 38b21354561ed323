package render

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

func emptyDir(name string, medium corev1.StorageMedium) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: medium}}}
}

func restricted() *corev1.SecurityContext {
	return &corev1.SecurityContext{
		AllowPrivilegeEscalation: ptr.To(false),
		ReadOnlyRootFilesystem:   ptr.To(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
}

func secretVolume(name, secret, key string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{
		SecretName: secret, Items: []corev1.KeyToPath{{Key: key, Path: key}},
	}}}
}

func fromSecret(variable, secret, key string) corev1.EnvVar {
	return corev1.EnvVar{Name: variable, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
		LocalObjectReference: corev1.LocalObjectReference{Name: secret}, Key: key,
	}}}
}

func fromPod(variable, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: variable, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
}

func probe(path string, period, failures int32) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(protocol.ProbePort)}},
		PeriodSeconds: period, TimeoutSeconds: 5, FailureThreshold: failures,
	}
}

// sidecarResources returns the resources of a container beside the server. It has a request or limit wherever the
// server has one, so that quotas admit the pod and its QoS class is unchanged. The amounts are small, because this
// container is never resized and would otherwise keep the pod from shrinking.
func sidecarResources(server corev1.ResourceRequirements) corev1.ResourceRequirements {
	small := func(server corev1.ResourceList) corev1.ResourceList {
		list := corev1.ResourceList{}
		for name, most := range sidecarSizing.limits {
			if quantity, ok := server[name]; ok {
				if list[name] = most; quantity.Cmp(list[name]) < 0 {
					list[name] = quantity
				}
			}
		}
		return list
	}
	return corev1.ResourceRequirements{Limits: small(server.Limits), Requests: small(server.Requests)}
}
