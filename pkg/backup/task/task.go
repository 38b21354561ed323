// Package task is what the operator asks of a backup Job, and what the Job answers. It does no I/O, so that the
// operator links no S3 client.
package task

import "path"

// The ways in and out of a Job's container.
const (
	// Variable is the environment variable that holds the Task, as JSON.
	Variable = "VALKEEPER_TASK"
	// CAFile holds the CA of the S3 server, if it has one of its own.
	CAFile = "/opt/valkeeper/s3/ca.crt"
	// ExitHopeless is the exit code of a permanent error, which is not retried. After any failure the termination message
	// holds the cause. After a success it holds the Contents, as JSON.
	ExitHopeless = 3
)

// The keys of a credentials Secret, and the variables that carry them.
const (
	AccessKey    = "AWS_ACCESS_KEY_ID"
	SecretKey    = "AWS_SECRET_ACCESS_KEY"
	SessionToken = "AWS_SESSION_TOKEN"
)

// Verb is what a Job does.
type Verb string

// The verbs.
const (
	// Save makes a backup, unless it is there already.
	Save Verb = "save"
	// Inspect says what a backup or a snapshot file holds.
	Inspect Verb = "inspect"
	// Restore streams a backup or a snapshot file to the members that wait for it.
	Restore Verb = "restore"
	// Delete empties a backup's folder.
	Delete Verb = "delete"
)

// NeedsMembers reports whether the Job talks to the instance.
func (v Verb) NeedsMembers() bool { return v == Save || v == Restore }

// Task is one Job's work.
type Task struct {
	Verb     Verb   `json:"verb"`
	Endpoint string `json:"endpoint,omitempty"`
	Region   string `json:"region,omitempty"`
	Bucket   string `json:"bucket"`
	// Key is the backup's folder, or the snapshot file. With Files it is the folder that they are below.
	Key string `json:"key"`
	// Files are the snapshots of a cluster's shards. The pointer keeps Task comparable.
	Files *[]string `json:"files,omitempty"`
	// CredentialsSecret names the Secret that the keys in the environment came from. Without it the pod's identity is used.
	CredentialsSecret string `json:"credentialsSecret,omitempty"`
	// Addressing and Encryption hold the values of the API's s3.addressing and s3.encryption.type, and KMSKey its keyID.
	Addressing string `json:"addressing,omitempty"`
	Encryption string `json:"encryption,omitempty"`
	KMSKey     string `json:"kmsKey,omitempty"`
	// Attempt is that of a restore.
	Attempt int64 `json:"attempt,omitempty"`
}

// Key joins a prefix and a path into an object's key.
func Key(prefix, below string) string { return path.Join("/", prefix, below)[1:] }

// URL names an object for people.
func URL(bucket, key string) string { return "s3://" + bucket + "/" + key }

// Contents is what a backup holds. Up to ShardMemory, its fields are those of the API's type of that name.
type Contents struct {
	Size        int64  `json:"size,omitempty"`
	Shards      int32  `json:"shards,omitempty"`
	Databases   int32  `json:"databases,omitempty"`
	Version     string `json:"version,omitempty"`
	Memory      int64  `json:"memory,omitempty"`
	ShardMemory int64  `json:"shardMemory,omitempty"`
	Conversion
}

// Conversion is about files that no server loads as they are: those of Redis 7.4 or later, and those of another cluster.
type Conversion struct {
	// Converted is Inspect's answer for such files. Restore spreads their keys evenly over any number of loaders.
	Converted bool `json:"converted,omitempty"`
	// LeftOut is Restore's answer if the instance lacks something that the source had, in words.
	LeftOut string `json:"leftOut,omitempty"`
}
