package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Access is how clients reach an instance.
//
// +kubebuilder:validation:XValidation:rule="!has(self.nodePorts) || has(self.serviceType) && self.serviceType != 'ClusterIP'",fieldPath=".nodePorts",message="only NodePort and LoadBalancer Services have node ports: remove nodePorts, or set serviceType"
type Access struct {
	// ServiceType is the type of the Services that clients use. Default ClusterIP. NodePort and LoadBalancer also give
	// each pod a Service `<pod>-external`, whose address cluster redirects and Sentinel replies carry.
	// +kubebuilder:validation:Enum=ClusterIP;NodePort;LoadBalancer
	// +optional
	ServiceType corev1.ServiceType `json:"serviceType,omitempty"`
	// ClusterIP is the IP of the client Service. Default: Kubernetes chooses one, and the Service keeps it.
	// +kubebuilder:validation:MaxLength=45
	// +kubebuilder:validation:XValidation:rule="self == '' || isIP(self)",message="must be an IP address, or left out"
	// +optional
	ClusterIP string `json:"clusterIP,omitempty"`
	// NodePorts are the node ports of the `<pod>-external` Services: one for each member, then one for each Sentinel. A
	// pod keeps its port as the instance scales. Default: Kubernetes chooses them.
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:Minimum=1
	// +kubebuilder:validation:items:Maximum=65535
	// +listType=set
	// +optional
	NodePorts []int32 `json:"nodePorts,omitempty"`
	// Hostname is announced for each pod on external access in place of an IP. `{pod}` is filled in. Default: the address
	// of the node or load balancer is announced.
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:Pattern=`^([-a-z0-9.]|\{pod\})*$`
	// +optional
	Hostname string `json:"hostname,omitempty"`
	// Annotations are put on the Services that clients use. `{pod}` in a value is filled in with the pod's name, or with
	// the Service's own where it has no one pod. Default: none.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
	// Labels are put on the Services that clients use. Default: none.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// LoadBalancerClass is that of LoadBalancer Services. Default: the Kubernetes cluster's own load balancer.
	// +optional
	LoadBalancerClass string `json:"loadBalancerClass,omitempty"`
	// LoadBalancerSourceRanges are those of LoadBalancer Services. Default: any address may connect.
	// +optional
	LoadBalancerSourceRanges []string `json:"loadBalancerSourceRanges,omitempty"`
	// ExternalTrafficPolicy is that of NodePort and LoadBalancer Services: `Cluster` (the default), or `Local`, which
	// keeps the clients' source addresses.
	// +kubebuilder:validation:Enum=Cluster;Local
	// +optional
	ExternalTrafficPolicy corev1.ServiceExternalTrafficPolicy `json:"externalTrafficPolicy,omitempty"`
	// IPFamily is the one family that members use and announce: IPv4 or IPv6. Default: the Kubernetes cluster's first.
	// It cannot change.
	// +kubebuilder:validation:Enum=IPv4;IPv6
	// +optional
	IPFamily corev1.IPFamily `json:"ipFamily,omitempty"`
	// AllowFrom makes a NetworkPolicy that lets these peers reach the client ports, and only the instance's own pods and
	// the operator reach anything else. Default: no NetworkPolicy.
	// +optional
	AllowFrom []networkingv1.NetworkPolicyPeer `json:"allowFrom,omitempty"`
	// Anonymous lets the default user in without a password. Default false.
	// +optional
	Anonymous bool `json:"anonymous,omitempty"`
}

// TLS is where certificates come from. With no source named, the operator issues and renews them.
//
// +kubebuilder:validation:XValidation:rule="!has(self.issuerRef) || !has(self.secretName) || self.secretName == \"\"",fieldPath=".issuerRef",message="secretName and issuerRef are two sources of one certificate: keep one"
// +kubebuilder:validation:XValidation:rule="!self.?allowPlaintext.orValue(false) || self.?port.orValue(6379) != 6379",fieldPath=".allowPlaintext",message="plain clients keep port 6379, so TLS needs another: set tls.port, such as to 6380"
type TLS struct {
	// SecretName is your own `kubernetes.io/tls` Secret. Its certificate must be for both servers and clients. Default:
	// the operator issues the certificate, or cert-manager does if `issuerRef` is set.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	SecretName string `json:"secretName,omitempty"`
	// IssuerRef has cert-manager issue the certificate. Default: the operator issues it, unless `secretName` is set.
	// +optional
	IssuerRef *IssuerRef `json:"issuerRef,omitempty"`
	// CASecret is a Secret whose `ca.crt` is trusted, for when the certificate's Secret has none. Default: the `ca.crt` of
	// the certificate's Secret.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CASecret string `json:"caSecret,omitempty"`
	// DNSNames are further names or IPs for issued certificates. Default: none.
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:Pattern=`^[-A-Za-z0-9.:*]+$`
	// +optional
	DNSNames []string `json:"dnsNames,omitempty"`
	// RequireClientCert refuses clients that have no certificate from the CA. For issued certificates, the Secret
	// `<name>-client-tls` holds one. Default false.
	// +optional
	RequireClientCert bool `json:"requireClientCert,omitempty"`
	// Port is where servers take TLS connections. Sentinels take theirs on this port plus 20000. Default 6379.
	// +kubebuilder:validation:Minimum=1024
	// +kubebuilder:validation:Maximum=45535
	// +kubebuilder:validation:XValidation:rule="!(self in [7379, 7380, 9121, 16379, 26379, 26673])",message="the pods use this port for something else: choose another, such as 6380"
	// +optional
	Port *int32 `json:"port,omitempty"`
	// AllowPlaintext also serves clients without TLS, on port 6379 and from Sentinels on 26379. It needs another `port`.
	// Default false.
	// +optional
	AllowPlaintext bool `json:"allowPlaintext,omitempty"`
	// TrustDelay is how long a new CA is in the connection Secrets before servers present a certificate from it. Default
	// 90s, in which kubelets update mounted Secrets. Raise it for clients that read the CA only when they start.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(s|m|h))+$') && duration(self) >= duration('0s')",message="must be a duration in hours, minutes or seconds, such as 24h"
	// +optional
	TrustDelay *metav1.Duration `json:"trustDelay,omitempty"`
}

// IssuerRef names a cert-manager issuer.
type IssuerRef struct {
	// Name is the issuer's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
	// Kind is Issuer (the default), ClusterIssuer, or the kind of an external issuer.
	// +optional
	Kind string `json:"kind,omitempty"`
	// Group is that of an external issuer. Default `cert-manager.io`.
	// +optional
	Group string `json:"group,omitempty"`
}
