package spec

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Ports returns those on which the servers take clients.
func (s Spec) Ports() protocol.Ports {
	if s.TLS == nil {
		return protocol.Ports{Plain: protocol.ServerPort}
	}
	settings := protocol.TLS{Port: int(ptr.Deref(s.TLS.Port, 0)), AllowPlaintext: s.TLS.AllowPlaintext}
	return settings.Ports()
}

// WithPorts returns the spec with other ports, and with or without TLS as they call for.
func (s Spec) WithPorts(ports protocol.Ports) Spec {
	if ports == s.Ports() {
		return s
	}
	settings := ptr.Deref(s.TLS, api.TLS{})
	settings.Port, settings.AllowPlaintext = new(int32(ports.TLS)), ports.Plain != 0 // The CRD bounded it.
	s.TLS = &settings
	if ports.TLS == 0 {
		s.TLS = nil
	}
	return s
}

// TrustDelay returns how long clients get to trust a new CA.
func (s Spec) TrustDelay() time.Duration {
	if s.TLS == nil || s.TLS.TrustDelay == nil {
		return 90 * time.Second // A kubelet updates a mounted Secret within that.
	}
	return s.TLS.TrustDelay.Duration
}

func (s Spec) validateTLS() field.ErrorList {
	ports, path := s.Ports(), field.NewPath("spec", "tls", "port")
	surelySearches := s.MayLoadSearch() && (len(s.Modules) > 0 || strings.Contains(s.Image, "valkey-bundle"))
	taken := []int{protocol.AgentPort, protocol.ProbePort, protocol.ExporterPort, protocol.BusPort, protocol.SentinelPort, protocol.SearchPort}
	switch {
	case ports.TLS == ports.Plain:
		return field.ErrorList{field.Required(path, "with allowPlaintext, plain clients keep port 6379: give TLS another, such as 6380")}
	case slices.Contains(taken, ports.TLS):
		return field.ErrorList{field.Forbidden(path, "the pods use this port for something else: choose another, such as 6380")}
	case s.IsCluster() && surelySearches && ports.Main() != protocol.ServerPort:
		return field.ErrorList{field.Forbidden(path, "a cluster's search modules find each other only beside port 6379: remove it")}
	}
	return nil
}
