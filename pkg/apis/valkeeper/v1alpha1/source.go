package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Source is another Redis or Valkey that an instance follows.
//
// +kubebuilder:validation:XValidation:rule="(self.?instanceName.orValue(\"\") != \"\") != (size(self.?addresses.orValue([])) > 0)",message="set either instanceName or addresses"
// +kubebuilder:validation:XValidation:rule="self.?instanceName.orValue(\"\") == \"\" || self.?sentinelGroup.orValue(\"\") == \"\" && self.?username.orValue(\"\") == \"\" && !has(self.passwordSecret) && !has(self.tls)",fieldPath=".instanceName",message="the operator knows how to reach its own instance: remove sentinelGroup, username, passwordSecret and tls"
// +kubebuilder:validation:XValidation:rule="!has(self.sentinelPasswordSecret) || self.?sentinelGroup.orValue(\"\") != \"\"",fieldPath=".sentinelPasswordSecret",message="only Sentinels take it: set sentinelGroup, or remove it"
type Source struct {
	// InstanceName is a Valkey in this namespace. Default: none, so `addresses` is required.
	// +kubebuilder:validation:MaxLength=40
	// +optional
	InstanceName string `json:"instanceName,omitempty"`

	// Addresses are one server, any nodes of a cluster, or Sentinels, each as `host:port`. Without a port it is 6379, or
	// 26379 for Sentinels. Default: none, so `instanceName` is required.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=300
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^[^/@,[:space:]]+$')",message="must be one host:port, such as redis.legacy.svc:6379: put the password in passwordSecret, and set tls in place of rediss://"
	// +listType=atomic
	// +optional
	Addresses []string `json:"addresses,omitempty"`

	// SentinelGroup is the name under which the Sentinels at `addresses` know the source, such as `mymaster`. Default:
	// none, so `addresses` are servers.
	// +kubebuilder:validation:MaxLength=256
	// +optional
	SentinelGroup string `json:"sentinelGroup,omitempty"`

	// Username is the account on the source's servers. Default `default`.
	// +kubebuilder:validation:MaxLength=256
	// +optional
	Username string `json:"username,omitempty"`

	// PasswordSecret holds that account's password. Default: no password.
	// +optional
	PasswordSecret *SecretKey `json:"passwordSecret,omitempty"`

	// SentinelPasswordSecret holds the password of the Sentinels' default user. Default: no password.
	// +optional
	SentinelPasswordSecret *SecretKey `json:"sentinelPasswordSecret,omitempty"`

	// TLS is set for a source that speaks it. `tls: {}` trusts the public CAs. Default: no TLS.
	// +optional
	TLS *SourceTLS `json:"tls,omitempty"`

	// Cutover ends the following for good, and lets clients write. `Safe` does so only once every write has arrived.
	// `Force` is for a source that is gone. Default: none, so the instance goes on following.
	// +optional
	Cutover Cutover `json:"cutover,omitempty"`

	// PodTemplate is a strategic-merge patch of the follower's pod template. The container is named `follower`. Default:
	// none.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	PodTemplate *runtime.RawExtension `json:"podTemplate,omitempty"`
}

// SecretKey is one value of a Secret in the same namespace.
type SecretKey struct {
	// Name is the Secret's.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`

	// Key is the value's. Default `password`.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Key string `json:"key,omitempty"`
}

// SourceTLS is what the follower trusts and presents.
type SourceTLS struct {
	// CASecret holds the source's CA as `ca.crt`. Default: the `ca.crt` of `secretName`, or else the public CAs.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CASecret string `json:"caSecret,omitempty"`

	// SecretName holds a client certificate as `tls.crt` and `tls.key`. Default: none is presented.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	SecretName string `json:"secretName,omitempty"`

	// ServerName is a name on the servers' certificates. Default: the host that is called, or any host in `addresses`.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	ServerName string `json:"serverName,omitempty"`
}

// Cutover is how following ends.
// +kubebuilder:validation:Enum=Safe;Force
type Cutover string

// The ways to cut over.
const (
	CutoverSafe  Cutover = "Safe"
	CutoverForce Cutover = "Force"
)

// SourceState is where an instance stands with its source.
type SourceState string

// The states of following.
const (
	SourceCopying      SourceState = "Copying"
	SourceFollowing    SourceState = "Following"
	SourceDisconnected SourceState = "Disconnected"
	SourceCutOver      SourceState = "CutOver"
	SourceSuperseded   SourceState = "Superseded"
)

// SourceStatus is how following goes.
type SourceStatus struct {
	// State is `Copying` (clients are shut out), `Following` or `Disconnected` (they may read), or `CutOver` (they may
	// write). It is `Superseded` (they may read) once another instance has cut over from this one.
	State SourceState `json:"state"`

	// LagBytes is how much of the source's replication stream, as of a second ago, has yet to be applied. After a forced
	// cutover it is what was given up, as far as that is known.
	// +optional
	LagBytes int64 `json:"lagBytes"`

	// LagSeconds is how long ago the instance was last known to have every write. It grows while the source is out of
	// reach.
	// +optional
	LagSeconds int64 `json:"lagSeconds"`

	// CopiedKeys and TotalKeys show the progress of a full copy.
	// +optional
	CopiedKeys int64 `json:"copiedKeys,omitempty"`

	// TotalKeys is how many keys the source had when the full copy began.
	// +optional
	TotalKeys int64 `json:"totalKeys,omitempty"`

	// Message says what following or a cutover waits for, or after a cutover what to do about the old servers.
	// +optional
	Message string `json:"message,omitempty"`

	// CutoverTime is when the cutover happened.
	// +optional
	CutoverTime *metav1.Time `json:"cutoverTime,omitempty"`
}
