package e2e

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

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
	manifests := fmt.Sprintf(s3Manifests, s3Namespace, s3Port, workers[0], strings.ReplaceAll(restrictedContainer, "\n", ""))
	if _, err := kubectlWithInput(manifests, "apply", "--filename", "-"); err != nil {
		return "", err
	}
	service, err := kube.CoreV1().Services(s3Namespace).Get(ctx, "s3", metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(service.Spec.ClusterIP, s3Port), nil
})

// bucket belongs to one test. Its paths are below s3Prefix, like those of the API.
type bucket struct {
	client *client
	access wire.Bucket
	// endpoint and caSecret are what Jobs are told.
	endpoint, caSecret string
}

// newBucket makes a bucket that is removed when the test ends, and gives the namespace the keys to it.
func (ns *namespace) newBucket(t testing.TB) bucket {
	t.Helper()
	address := must(s3Address())(t)
	b := bucket{client: ns.client(t), endpoint: "http://" + address, access: wire.Bucket{
		Address: address, AccessKey: "tests", SecretKey: "secret-of-tests", Name: "bucket-" + rand.String(8),
	}}
	eventually(t, "the S3 server to make a bucket", func() error { return b.client.order(wire.PathBucketCreate, b.access) })
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("backups and Jobs:\n" + orError(kubectl("get", "valkeybackups,jobs", "--namespace", ns.name, "--output", "wide")))
		}
		require(t, b.client.order(wire.PathBucketRemove, b.access))
	})
	ns.grantS3(t)
	return b
}

// grantS3 lets the namespace's Jobs use any bucket.
func (ns *namespace) grantS3(t testing.TB) {
	t.Helper()
	ns.createS3Secret(t, s3Secret, "secret-of-jobs")
}

func (ns *namespace) createS3Secret(t testing.TB, name, secretKey string) {
	t.Helper()
	must(kube.CoreV1().Secrets(ns.name).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		StringData: map[string]string{"AWS_ACCESS_KEY_ID": "jobs", "AWS_SECRET_ACCESS_KEY": secretKey},
	}, metav1.CreateOptions{}))(t)
}

// s3Spec always names an endpoint and credentials, so that no Job looks for Amazon or for a metadata service.
func (b bucket) s3Spec() string {
	return fmt.Sprintf("s3: {endpoint: %q, bucket: %s, prefix: %s, credentialsSecret: %s, caSecret: %q}",
		b.endpoint, b.access.Name, s3Prefix, s3Secret, b.caSecret)
}

// backupSpec is the fragment of an instance's spec that sends its backups here.
func (b bucket) backupSpec() string { return "backup: {" + b.s3Spec() + "}" }

// restoreSpec is the fragment of an instance's spec that restores a backup's folder or a file.
func (b bucket) restoreSpec(path string) string {
	return fmt.Sprintf("restoreFrom: {%s, path: %q}", b.s3Spec(), path)
}

// list returns the paths of the objects that start with the given one.
func (b bucket) list(t testing.TB, start string) []string {
	t.Helper()
	var paths []string
	for _, key := range must(call[[]string](b.client, wire.PathBucketList, b.access))(t) {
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

func (b bucket) get(t testing.TB, path string) []byte {
	t.Helper()
	return must(call[[]byte](b.client, wire.PathObjectGet, wire.Object{Bucket: b.access, Key: s3Prefix + "/" + path}))(t)
}

func (b bucket) put(t testing.TB, path string, data []byte) {
	t.Helper()
	require(t, b.client.order(wire.PathObjectPut, wire.Object{Bucket: b.access, Key: s3Prefix + "/" + path, Data: data}))
}

var (
	valkeyBackups = newKind("ValkeyBackup", "valkeeper.dev", "v1alpha1", "valkeybackups")
	jobs          = newKind("Job", "batch", "v1", "jobs")
)

// backup is a ValkeyBackup resource.
type backup struct {
	ns   *namespace
	name string
}

func (in *instance) createBackup(t testing.TB, name string, spec ...string) backup {
	t.Helper()
	require(t, in.ns.create(t, valkeyBackups, name, append([]string{"instanceName: " + in.name}, spec...)...))
	return backup{ns: in.ns, name: name}
}

func (b backup) get(t testing.TB) *v1alpha1.ValkeyBackup {
	t.Helper()
	return must(valkeeper.ValkeeperV1alpha1().ValkeyBackups(b.ns.name).Get(ctx, b.name, metav1.GetOptions{}))(t)
}

// restoreSpec is the fragment of an instance's spec that restores this backup by its name.
func (b backup) restoreSpec() string { return "restoreFrom: {backupName: " + b.name + "}" }

// await waits for the phase, with a message that matches the pattern. Any other final phase fails the test at once.
func (b backup) await(t testing.TB, phase v1alpha1.BackupPhase, pattern string) (status v1alpha1.ValkeyBackupStatus) {
	t.Helper()
	eventually(t, fmt.Sprintf("backup %s to be %s", b.name, phase), func() error {
		status = b.get(t).Status
		err := errors.Join(equal("the phase", status.Phase, phase), matches("the message", status.Message, pattern))
		if err != nil {
			err = fmt.Errorf("backup %s: %w (%s)", b.name, err, status.Message)
		}
		if status.Finished() {
			require(t, err)
		}
		return err
	})
	return status
}

func (b backup) awaitCompleted(t testing.TB) v1alpha1.ValkeyBackupStatus {
	t.Helper()
	return b.await(t, v1alpha1.BackupCompleted, "")
}

// remove deletes the resource and waits until it is gone.
func (b backup) remove(t testing.TB) {
	t.Helper()
	b.ns.delete(t, valkeyBackups, b.name)
	b.ns.awaitAbsent(t, valkeyBackups, b.name)
}
