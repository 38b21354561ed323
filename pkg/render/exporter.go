package render

import (
	"path"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/state"
)

// exporter reaches the server on its Unix socket, so it needs no certificate and reports while the client port is closed.
// It has no probe, which could take a healthy member out of its Services.
func (in Instance) exporter(set Set) corev1.Container {
	resources := set.Shape.Metrics.Resources
	if len(resources.Limits)+len(resources.Requests) == 0 {
		resources = sidecarResources(set.Shape.Resources)
	}
	socketDir := path.Dir(protocol.SocketFile)
	return corev1.Container{
		Name: names.ExporterContainer, Image: set.Shape.Metrics.Image, ImagePullPolicy: set.Shape.PullPolicy,
		Env: []corev1.EnvVar{
			{Name: "REDIS_ADDR", Value: "unix://" + path.Join(protocol.RunDir, protocol.SocketFile)},
			{Name: "REDIS_USER", Value: protocol.ExporterAccount},
			fromSecret("REDIS_PASSWORD", names.Config(in.Name), state.ExporterPasswordKey),
			// Otherwise anyone could have it send its password to a host of their choice.
			{Name: "REDIS_EXPORTER_DISABLE_SCRAPE_ENDPOINT", Value: "true"},
			// The configuration holds a password, and the logs hold keys and values.
			{Name: "REDIS_EXPORTER_CONFIG_COMMAND", Value: "-"},
			{Name: "REDIS_EXPORTER_EXCLUDE_SLOWLOG_METRICS", Value: "true"},
			{Name: "REDIS_EXPORTER_EXCLUDE_COMMANDLOG_METRICS", Value: "true"},
			// Within a scrape's usual limit, so that a frozen server shows as down.
			{Name: "REDIS_EXPORTER_CONNECTION_TIMEOUT", Value: "5s"},
			{Name: "REDIS_EXPORTER_LOG_FORMAT", Value: "json"},
		},
		Ports:           []corev1.ContainerPort{{Name: "metrics", ContainerPort: protocol.ExporterPort, Protocol: corev1.ProtocolTCP}},
		Resources:       resources,
		SecurityContext: restricted(),
		// Only the socket's folder: the rest of the volume holds the instance's keys.
		VolumeMounts: []corev1.VolumeMount{{Name: runVolume, SubPath: socketDir, MountPath: path.Join(protocol.RunDir, socketDir), ReadOnly: true}},
	}
}
