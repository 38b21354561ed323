package e2e

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// writeSample writes keys of every type and a library of functions, and returns the digest of the whole keyspace.
func (in *instance) writeSample(t testing.TB, sample wire.Sample) wire.Digest {
	t.Helper()
	in.awaitWhole(t)
	sample.Target = in.service(t, in.defaultLogin(t))
	require(t, in.ns.client(t).order(wire.PathSample, sample))
	return in.digest(t)
}

func (in *instance) digest(t testing.TB) wire.Digest {
	t.Helper()
	return must(call[wire.Digest](in.ns.client(t), wire.PathDigest, in.service(t, in.defaultLogin(t))))(t)
}

// expectDigest waits for the instance, never for its data.
func (in *instance) expectDigest(t testing.TB, want wire.Digest) {
	t.Helper()
	if len(want) == 0 {
		t.Fatal("an empty digest proves nothing")
	}
	in.awaitWhole(t)
	got := in.digest(t)
	both := maps.Clone(want)
	maps.Copy(both, got)
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(both)) {
		errs = append(errs, equal(name, strconv.Quote(got[name]), strconv.Quote(want[name])))
	}
	require(t, errors.Join(errs...))
}

// bulk is data that stays large in a bucket, at about half its size.
type bulk struct{ dataset }

func (in *instance) writeBulk(t testing.TB, prefix string, megabytes int) bulk {
	t.Helper()
	b := bulk{dataset{in: in, prefix: prefix, count: 1000 * megabytes, size: 1000}}
	require(t, in.ns.client(t).order(wire.PathSeed, b.keysIn(t, in)))
	return b
}

func (b bulk) keysIn(t testing.TB, in *instance) wire.Keys {
	t.Helper()
	b.in = in
	keys := b.keys(t)
	keys.Noisy = true
	return keys
}

func (b bulk) expectIn(t testing.TB, in *instance) {
	t.Helper()
	in.awaitWhole(t)
	require(t, equal("the number of keys that "+in.name+" lacks", must(call[int](in.ns.client(t), wire.PathMissing, b.keysIn(t, in)))(t), 0))
}

// jobPods returns the pods of the instance's Jobs, and serverPods its others.
func (in *instance) jobPods(t testing.TB) []corev1.Pod {
	t.Helper()
	return slices.DeleteFunc(in.pods(t), func(pod corev1.Pod) bool { return pod.Labels[v1alpha1.LabelComponent] != "backup" })
}

func (in *instance) serverPods(t testing.TB) []corev1.Pod {
	t.Helper()
	return slices.DeleteFunc(in.pods(t), func(pod corev1.Pod) bool { return pod.Labels[v1alpha1.LabelComponent] == "backup" })
}

func (ns *namespace) awaitNone(t testing.TB, k kind, selector string) {
	t.Helper()
	eventually(t, "each "+k.name+" to go", func() error {
		if left := must(ns.objects(k).List(ctx, metav1.ListOptions{LabelSelector: selector}))(t).Items; len(left) > 0 {
			return fmt.Errorf("%s is left", left[0].GetName())
		}
		return nil
	})
}

// manifest is the documented format, and on purpose not the product's type.
type manifest struct {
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

const manifestFile = "/manifest.json"

func (b bucket) manifest(t testing.TB, folder string) (m manifest) {
	t.Helper()
	require(t, json.Unmarshal(b.get(t, folder+manifestFile), &m))
	return m
}

// snapshot returns a shard as a plain .rdb file, having checked it against the manifest.
func (b bucket) snapshot(t testing.TB, folder string, shard int) []byte {
	t.Helper()
	entry := b.manifest(t, folder).Shards[shard]
	stored := b.get(t, folder+"/"+entry.File)
	require(t, errors.Join(
		equal("the size of "+entry.File, len(stored), entry.Size),
		equal("its checksum", fmt.Sprintf("%x", sha256.Sum256(stored)), entry.SHA256)))
	decoder := must(zstd.NewReader(bytes.NewReader(stored)))(t)
	defer decoder.Close()
	return must(io.ReadAll(decoder))(t)
}

// upload copies a folder of testdata to the same path in the bucket, and returns the digest that is kept with it.
func (b bucket) upload(t testing.TB, folder string) (digest wire.Digest) {
	t.Helper()
	for _, file := range must(os.ReadDir(filepath.Join("testdata", folder)))(t) {
		content := must(os.ReadFile(filepath.Join("testdata", folder, file.Name())))(t)
		if file.Name() == "digest.json" {
			require(t, json.Unmarshal(content, &digest))
		} else {
			b.put(t, folder+"/"+file.Name(), content)
		}
	}
	return digest
}

// gate stands in the client pod, between a test's Jobs and the S3 server.
type gate struct {
	client *client
	id     string
}

// behindGate returns the same bucket by way of a gate, which speaks HTTPS if there is an authority to vouch for it.
func (b bucket) behindGate(t testing.TB, ca *authority) (bucket, gate) {
	t.Helper()
	ip := must(kube.CoreV1().Pods(b.client.namespace).Get(ctx, b.client.pod, metav1.GetOptions{}))(t).Status.PodIP
	spec, scheme := wire.Gate{ID: b.access.Name, Upstream: b.access.Address}, "http://"
	if ca != nil {
		pair := ca.sign(t, &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(ip)}, NotAfter: time.Now().Add(time.Hour)})
		spec.Certificate, spec.Key, scheme = pair.certificate, pair.key, "https://"
	}
	port := must(call[int](b.client, wire.PathGateStart, spec))(t)
	b.endpoint = scheme + net.JoinHostPort(ip, strconv.Itoa(port))
	return b, gate{client: b.client, id: spec.ID}
}

func (g gate) set(t testing.TB, mode wire.GateMode) {
	t.Helper()
	require(t, g.client.order(wire.PathGateSet, wire.GateOrder{ID: g.id, Mode: mode}))
}

// holdMidway runs start, and waits until the transfer that it causes is stuck after its first megabytes.
func (g gate) holdMidway(t testing.TB, start func()) {
	t.Helper()
	require(t, g.client.order(wire.PathGateSet, wire.GateOrder{ID: g.id, Mode: wire.GateHolding, Allowance: 2 << 20}))
	start()
	eventually(t, "the transfer to be under way", func() error { return equal("that the gate holds it", g.report(t).Held, true) })
}

func (g gate) report(t testing.TB) wire.GateReport {
	t.Helper()
	return must(call[wire.GateReport](g.client, wire.PathGateRead, g.id))(t)
}

// expectRefused shows that a restore is refused before any server has been started.
func (in *instance) expectRefused(t testing.TB, pattern string) {
	t.Helper()
	in.awaitStalled(t, v1alpha1.ReasonRestoreFailed, pattern)
	require(t, errors.Join(
		equal("the phase of "+in.name, in.get(t).Status.Phase, v1alpha1.PhasePending),
		equal("the number of its servers", len(in.serverPods(t)), 0)))
}

// expectFailedLoad shows that a restore has stopped with its members closed.
func (in *instance) expectFailedLoad(t testing.TB, pattern string) {
	t.Helper()
	in.awaitStatus(t, "to end its restore", func(status v1alpha1.ValkeyStatus) error {
		if isReady(status) == nil {
			t.Fatalf("%s is Ready", in.name)
		}
		return equal("the reason", condition(status.Conditions, v1alpha1.ConditionStalled).Reason, v1alpha1.ReasonRestoreFailed)
	})
	in.awaitStalled(t, v1alpha1.ReasonRestoreFailed, pattern)
	require(t, errors.Join(equal("the phase of "+in.name, in.get(t).Status.Phase, v1alpha1.PhaseInitializing), in.isClosed(t)))
}

// isClosed passes if the default user gets in on no member.
func (in *instance) isClosed(t testing.TB) error {
	t.Helper()
	who := in.defaultLogin(t)
	var errs []error
	for _, pod := range in.serverPods(t) {
		if pod.Status.PodIP == "" || pod.Labels[v1alpha1.LabelShard] == "" {
			continue
		}
		words, err := in.ask(t, who, pod.Name, "DBSIZE")
		if err == nil {
			errs = append(errs, fmt.Errorf("%s lets the default user in, and shows %v keys", pod.Name, words))
		} else if errors.As(err, new(serverError)) {
			errs = append(errs, matches("the answer of "+pod.Name, err.Error(), wrongPassword+"|refused|reset|EOF|timeout|no route"))
		} else if _, gone := in.direct(who, pod.Name, serverPort); gone == nil {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
