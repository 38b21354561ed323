package framework

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// Where the tests keep backups.
const (
	s3Namespace = "valkeeper-e2e-s3"
	s3Port      = "8333"
	// s3Secret holds the keys of an account that is no administrator, for whom SeaweedFS would create a missing bucket.
	s3Secret = "s3"
	// s3Prefix is the folder of each bucket that the operator is given.
	s3Prefix = "team/backups"
)

// s3Manifests is SeaweedFS with only its S3 port open to the cluster. Each bucket takes seven of its volumes.
const s3Manifests = `
apiVersion: v1
kind: Namespace
metadata: {name: %[1]s, labels: {pod-security.kubernetes.io/enforce: restricted}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: s3, namespace: %[1]s}
data:
  accounts.json: |
    {"identities": [
      {"name": "tests", "credentials": [{"accessKey": "tests", "secretKey": "secret-of-tests"}], "actions": ["Admin"]},
      {"name": "jobs", "credentials": [{"accessKey": "jobs", "secretKey": "secret-of-jobs"}], "actions": ["Read", "Write", "List"]}]}
---
apiVersion: v1
kind: Service
metadata: {name: s3, namespace: %[1]s}
spec: {selector: {app: s3}, ports: [{port: %[2]s}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: s3, namespace: %[1]s}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: s3}}
  template:
    metadata: {labels: {app: s3}}
    spec:
      nodeName: %[3]s
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      volumes: [{name: data, emptyDir: {}}, {name: config, configMap: {name: s3}}]
      containers:
      - name: s3
        image: valkeeper.dev/e2e-s3:dev
        imagePullPolicy: IfNotPresent
        args: [-logtostderr, server, -dir=/tmp, -ip=127.0.0.1, -master.peers=none, -master.telemetry=false,
          -master.volumeSizeLimitMB=1024, -volume.max=2000, -volume.minFreeSpace=100MiB, -s3, -s3.ip.bind=0.0.0.0,
          -s3.port=%[2]s, -s3.port.iceberg=0, -s3.iam=false, -s3.config=/config/accounts.json]
        volumeMounts: [{name: data, mountPath: /tmp}, {name: config, mountPath: /config}]
        readinessProbe: {tcpSocket: {port: %[2]s}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 10}
        securityContext: %[4]s
`

// s3Address starts the server on first use. Like the operator, it then stays for as long as the cluster does.
var s3Address = sync.OnceValues(func() (string, error) {
	manifests := fmt.Sprintf(s3Manifests, s3Namespace, s3Port, Workers[0], strings.ReplaceAll(RestrictedContainer, "\n", ""))
	if _, err := KubectlWithInput(manifests, "apply", "--filename", "-"); err != nil {
		return "", err
	}
	service, err := Kube.CoreV1().Services(s3Namespace).Get(ctx, "s3", metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(service.Spec.ClusterIP, s3Port), nil
})

// Bucket belongs to one test. Its paths are below s3Prefix, like those of the API.
type Bucket struct {
	client *Client
	Access wire.Bucket
	// endpoint and CASecret are what Jobs are told.
	endpoint, CASecret string
}

// NewBucket makes a bucket that is removed when the test ends, and gives the namespace the keys to it.
func (ns *Namespace) NewBucket(t testing.TB) Bucket {
	t.Helper()
	address := Must(s3Address())(t)
	b := Bucket{client: ns.Client(t), endpoint: "http://" + address, Access: wire.Bucket{
		Address: address, AccessKey: "tests", SecretKey: "secret-of-tests", Name: "bucket-" + rand.String(8),
	}}
	Eventually(t, "the S3 server to make a bucket", func() error { return b.client.Order(wire.PathBucketCreate, b.Access) })
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("backups and Jobs:\n" + OrError(Kubectl("get", "valkeybackups,jobs", "--namespace", ns.Name, "--output", "wide")))
		}
		Require(t, b.client.Order(wire.PathBucketRemove, b.Access))
	})
	ns.GrantS3(t)
	return b
}

// GrantS3 lets the namespace's Jobs use any bucket.
func (ns *Namespace) GrantS3(t testing.TB) {
	t.Helper()
	ns.CreateS3Secret(t, s3Secret, "secret-of-jobs")
}

// CreateS3Secret stores the Jobs' access key with that secret key.
func (ns *Namespace) CreateS3Secret(t testing.TB, name, secretKey string) {
	t.Helper()
	Must(ns.site.kube().CoreV1().Secrets(ns.Name).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		StringData: map[string]string{"AWS_ACCESS_KEY_ID": "jobs", "AWS_SECRET_ACCESS_KEY": secretKey},
	}, metav1.CreateOptions{}))(t)
}

// S3Spec is the spec fragment for this bucket. It always names an endpoint and credentials, so that no Job looks for
// Amazon or for a metadata service.
func (b Bucket) S3Spec() string {
	return fmt.Sprintf("s3: {endpoint: %q, bucket: %s, prefix: %s, credentialsSecret: %s, caSecret: %q}",
		b.endpoint, b.Access.Name, s3Prefix, s3Secret, b.CASecret)
}

// BackupSpec is the fragment of an instance's spec that sends its backups here.
func (b Bucket) BackupSpec() string { return "backup: {" + b.S3Spec() + "}" }

// RestoreSpec is the fragment of an instance's spec that restores a backup's folder or a file.
func (b Bucket) RestoreSpec(path string) string {
	return fmt.Sprintf("restoreFrom: {%s, path: %q}", b.S3Spec(), path)
}

// List returns the paths of the objects that start with the given one.
func (b Bucket) List(t testing.TB, start string) []string {
	t.Helper()
	var paths []string
	for _, key := range Must(Call[[]string](b.client, wire.PathBucketList, b.Access))(t) {
		path, found := strings.CutPrefix(key, s3Prefix+"/")
		if !found {
			t.Fatalf("the object %s is outside the prefix %s", key, s3Prefix)
		}
		if strings.HasPrefix(path, start) {
			paths = append(paths, path)
		}
	}
	return paths
}

// Get reads an object.
func (b Bucket) Get(t testing.TB, path string) []byte {
	t.Helper()
	return Must(Call[[]byte](b.client, wire.PathObjectGet, wire.Object{Bucket: b.Access, Key: s3Prefix + "/" + path}))(t)
}

// Put writes an object.
func (b Bucket) Put(t testing.TB, path string, data []byte) {
	t.Helper()
	Require(t, b.client.Order(wire.PathObjectPut, wire.Object{Bucket: b.Access, Key: s3Prefix + "/" + path, Data: data}))
}

// Manifest is the documented format, and on purpose not the product's type.
type Manifest struct {
	Format   int       `json:"format"`
	Created  time.Time `json:"created"`
	Instance string    `json:"instance"`
	Shards   []struct {
		File      string          `json:"file"`
		Slots     json.RawMessage `json:"slots"`
		Size      int             `json:"size"`
		SHA256    string          `json:"sha256"`
		Version   string          `json:"version"`
		Keys      int             `json:"keys"`
		Databases int             `json:"databases"`
		Memory    int             `json:"memory"`
	} `json:"shards"`
}

// ManifestFile is the path of the manifest below a backup's folder.
const ManifestFile = "/manifest.json"

// Manifest reads the manifest of a backup's folder.
func (b Bucket) Manifest(t testing.TB, folder string) (m Manifest) {
	t.Helper()
	Require(t, json.Unmarshal(b.Get(t, folder+ManifestFile), &m))
	return m
}

// Snapshot returns a shard as a plain .rdb file, having checked it against the manifest.
func (b Bucket) Snapshot(t testing.TB, folder string, shard int) []byte {
	t.Helper()
	entry := b.Manifest(t, folder).Shards[shard]
	stored := b.Get(t, folder+"/"+entry.File)
	Require(t, errors.Join(
		Equal("the size of "+entry.File, len(stored), entry.Size),
		Equal("its checksum", fmt.Sprintf("%x", sha256.Sum256(stored)), entry.SHA256)))
	decoder := Must(zstd.NewReader(bytes.NewReader(stored)))(t)
	defer decoder.Close()
	return Must(io.ReadAll(decoder))(t)
}

// Upload copies a folder of testdata to the same path in the bucket, and returns the digest that is kept with it.
func (b Bucket) Upload(t testing.TB, folder string) (digest wire.Digest) {
	t.Helper()
	for _, file := range Must(os.ReadDir(filepath.Join("testdata", folder)))(t) {
		content := Must(os.ReadFile(filepath.Join("testdata", folder, file.Name())))(t)
		if file.Name() == "digest.json" {
			Require(t, json.Unmarshal(content, &digest))
		} else {
			b.Put(t, folder+"/"+file.Name(), content)
		}
	}
	return digest
}
