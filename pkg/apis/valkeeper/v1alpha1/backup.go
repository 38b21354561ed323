package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// S3 is a bucket and the way to it.
type S3 struct {
	// Endpoint is the server's URL, such as `https://s3.example.com` or `http://seaweedfs:8333`. Without a scheme it is
	// HTTPS. Default: Amazon S3.
	// +kubebuilder:validation:MaxLength=300
	// +kubebuilder:validation:XValidation:rule="self.matches('^((https?://)?[^/@?#[:space:]]+/?)?$')",message="must be a host with an optional scheme and port, such as https://s3.example.com:9000: put the bucket in bucket and the keys in credentialsSecret"
	// +optional
	Endpoint string `json:"endpoint,omitempty"`
	// Region is the bucket's region. Default: what the server says.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Region string `json:"region,omitempty"`
	// Bucket is the bucket's name. It must exist.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self.matches('^[A-Za-z0-9][-A-Za-z0-9._]+[A-Za-z0-9]$')",message="must be a bucket's name of 3 to 63 characters: put folders in prefix"
	Bucket string `json:"bucket"`
	// Prefix is the folder of the bucket that everything is below. Default: the top of the bucket.
	// +kubebuilder:validation:MaxLength=500
	// +optional
	Prefix string `json:"prefix,omitempty"`
	// CredentialsSecret holds `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and, if need be, `AWS_SESSION_TOKEN`. Default:
	// the Job uses its pod's workload identity.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CredentialsSecret string `json:"credentialsSecret,omitempty"`
	// CASecret holds, as `ca.crt`, the CA of a server that no public CA vouches for. Default: the public CAs are trusted.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	CASecret string `json:"caSecret,omitempty"`
	// Addressing is where a request names the bucket: `Path` (in the URL's path), `VirtualHost` (in the host name) or
	// `Auto` (the default: in the host name for Amazon, Google and Alibaba, and otherwise in the path).
	// +optional
	Addressing Addressing `json:"addressing,omitempty"`
	// Encryption asks the server to encrypt each file that a backup writes. Default: whatever the bucket does.
	// +optional
	Encryption *Encryption `json:"encryption,omitempty"`
}

// Addressing is where a request to S3 names the bucket.
// +kubebuilder:validation:Enum=Auto;Path;VirtualHost
type Addressing string

// The styles of addressing.
const (
	AddressingAuto        Addressing = "Auto"
	AddressingPath        Addressing = "Path"
	AddressingVirtualHost Addressing = "VirtualHost"
)

// Encryption is how an S3 server is to encrypt what it stores.
//
// +kubebuilder:validation:XValidation:rule="self.type == 'KMS' || self.?keyID.orValue(\"\") == \"\"",fieldPath=".keyID",message="only KMS takes a key: remove keyID, or set type: KMS"
type Encryption struct {
	// Type is `S3` (with keys that the server manages) or `KMS`.
	Type EncryptionType `json:"type"`
	// KeyID is the ID, ARN or alias of a KMS key. Default: the account's own key for S3.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^[!-~]*$`
	// +optional
	KeyID string `json:"keyID,omitempty"`
}

// EncryptionType is who holds the keys of server-side encryption.
// +kubebuilder:validation:Enum=S3;KMS
type EncryptionType string

// The types of encryption.
const (
	EncryptionS3  EncryptionType = "S3"
	EncryptionKMS EncryptionType = "KMS"
)

// Backup is where an instance's backups go, and when.
type Backup struct {
	// S3 is where backups go.
	S3 S3 `json:"s3"`
	// PodTemplate is a strategic-merge patch of the Jobs' pod template, for a service account, resources, a nodeSelector
	// and so on. The container is named `backup`. Default: none.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	PodTemplate *runtime.RawExtension `json:"podTemplate,omitempty"`
	// Schedule is a cron expression of five fields, in UTC unless it starts with `CRON_TZ=`, or a word such as `@daily`.
	// Default: none, so backups are made only on request.
	// +kubebuilder:validation:MaxLength=200
	// +optional
	Schedule string `json:"schedule,omitempty"`
	// Keep is how many completed scheduled backups stay. Default 7.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	// +optional
	Keep *int32 `json:"keep,omitempty"`
}

// RestoreFrom is the data that a new instance starts with.
//
// +kubebuilder:validation:XValidation:rule="(self.?backupName.orValue(\"\") != \"\") != has(self.s3)",message="set either backupName, or s3 with path or paths"
// +kubebuilder:validation:XValidation:rule="has(self.s3) == (self.?path.orValue(\"\") != \"\" || has(self.paths))",fieldPath=".path",message="s3 goes together with path or paths: set both, or backupName alone"
// +kubebuilder:validation:XValidation:rule="self.?path.orValue(\"\") == \"\" || !has(self.paths)",fieldPath=".paths",message="set either path, for a backup or one file, or paths, for the files of a cluster"
type RestoreFrom struct {
	// BackupName is a ValkeyBackup in this namespace. Default: none, so `s3` is required.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	BackupName string `json:"backupName,omitempty"`
	// S3 is the bucket that holds `path` or `paths`. Default: none, so `backupName` is required.
	// +optional
	S3 *S3 `json:"s3,omitempty"`
	// Path is a backup's folder or one `.rdb` file, below `s3.prefix`. Default: none. `s3` requires it or `paths`.
	// +kubebuilder:validation:MaxLength=1000
	// +optional
	Path string `json:"path,omitempty"`
	// Paths are the `.rdb` files of a Redis or Valkey cluster, one for each shard, in any order, below `s3.prefix`. The
	// instance may have any architecture and any number of shards. Default: none.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=500
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=200
	// +listType=set
	// +optional
	Paths *[]string `json:"paths,omitempty"` // The pointer keeps RestoreFrom comparable.
	// PodTemplate patches the pods of the restore's Jobs. Default: `spec.backup.podTemplate`, or else the ValkeyBackup's.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	PodTemplate *runtime.RawExtension `json:"podTemplate,omitempty"`
}

// BackupStatus is how an instance's backups have gone.
type BackupStatus struct {
	// LastSuccess is the latest backup that completed.
	// +optional
	LastSuccess *BackupOutcome `json:"lastSuccess,omitempty"`
	// LastFailure is the latest backup that failed.
	// +optional
	LastFailure *BackupOutcome `json:"lastFailure,omitempty"`
}

// BackupOutcome is the end of one backup.
type BackupOutcome struct {
	// Name is the ValkeyBackup's.
	Name string `json:"name"`
	// Time is when it ended.
	Time metav1.Time `json:"time"`
	// Message is the cause of a failure.
	// +optional
	Message string `json:"message,omitempty"`
}
