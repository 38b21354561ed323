package e2e

import (
	"errors"
	"flag"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Fragments of a spec.
const (
	onePod      = "replicasPerShard: 0"
	memoryOnly  = ""
	withStorage = "storage: {size: 1Gi}"
	// absentImage is on a closed port of the node itself, so that the pull fails at once and reaches no registry.
	absentImage = `image: "127.0.0.1:1/valkey:9.1.0"`
	nowhere     = "podTemplate: {spec: {nodeSelector: {e2e.valkeeper.dev/no-such-node: 'true'}}}"
)

const (
	oldestVersion = "8.0.1"
	newestVersion = "9.1.0"
	// defaultRelease begins the version of the default image, for which the native cluster has an earlier patch.
	defaultRelease = "9.1."

	// failureTimeout is the default of spec.failureTimeout.
	failureTimeout = 3 * time.Second
)

var architectures = []v1alpha1.Arch{v1alpha1.ArchReplica, v1alpha1.ArchFailover, v1alpha1.ArchCluster}

// persistence names the two ways to keep data.
var persistence = []struct{ name, spec string }{{"memory", memoryOnly}, {"storage", withStorage}}

func archSpec(arch v1alpha1.Arch) string { return "arch: " + string(arch) }

func image(version string) string { return "docker.io/valkey/valkey:" + version }

func versionSpec(version string) string { return "image: " + image(version) }

// forEachArch runs the test for each architecture, in parallel.
func forEachArch(t *testing.T, test func(t *testing.T, arch v1alpha1.Arch)) {
	t.Helper()
	forArchs(t, architectures, test)
}

func forArchs(t *testing.T, chosen []v1alpha1.Arch, test func(t *testing.T, arch v1alpha1.Arch)) {
	t.Helper()
	for _, arch := range chosen {
		t.Run(string(arch), func(t *testing.T) {
			t.Parallel()
			test(t, arch)
		})
	}
}

var thorough = flag.Bool("thorough", false, "run the slow tests on every architecture")

// sampled returns the architectures on which a slow test runs by default. Between them, the tests use each.
func sampled(sample ...v1alpha1.Arch) []v1alpha1.Arch {
	if *thorough {
		return architectures
	}
	return sample
}

// instance is a Valkey resource and what the operator made of it.
type instance struct {
	ns   *namespace
	name string

	// These follow from the spec at creation.
	secure, ipv6   bool
	sharedSentinel string

	// identity is the client certificate to present, if not one that the operator issued.
	identity keyPair
}

// newInstance returns a Ready instance in a namespace of its own.
func newInstance(t testing.TB, spec ...string) *instance {
	t.Helper()
	in := newNamespace(t).createInstance(t, "cache", spec...)
	in.awaitReady(t)
	return in
}

func (ns *namespace) createInstance(t testing.TB, name string, spec ...string) *instance {
	t.Helper()
	require(t, ns.create(t, valkeys, name, spec...))
	fields := mergeYAML(t, spec...)
	family, _, _ := unstructured.NestedString(fields, "access", "ipFamily")
	shared, _, _ := unstructured.NestedString(fields, "sentinel", "sharedName")
	return &instance{ns: ns, name: name, secure: fields["tls"] != nil, ipv6: family == "IPv6", sharedSentinel: shared}
}

func (in *instance) get(t testing.TB) *v1alpha1.Valkey {
	t.Helper()
	return must(valkeeper.ValkeeperV1alpha1().Valkeys(in.ns.name).Get(ctx, in.name, metav1.GetOptions{}))(t)
}

func (in *instance) arch(t testing.TB) v1alpha1.Arch {
	t.Helper()
	return in.get(t).Spec.Arch
}

func (in *instance) edit(t testing.TB, spec ...string) {
	t.Helper()
	require(t, in.ns.editSpec(t, valkeys, in.name, spec...))
}

// change edits the spec and waits until the edit has been carried out.
func (in *instance) change(t testing.TB, spec ...string) {
	t.Helper()
	in.edit(t, spec...)
	in.awaitReady(t)
}

func (in *instance) eraseStatus(t testing.TB) {
	t.Helper()
	require(t, in.ns.patch(t, valkeys, in.name, "status: null", "status"))
}

// awaitStatus waits for a status that reflects the present spec and passes the check.
func (in *instance) awaitStatus(t testing.TB, what string, check func(v1alpha1.ValkeyStatus) error) v1alpha1.ValkeyStatus {
	t.Helper()
	var status v1alpha1.ValkeyStatus
	eventually(t, in.name+" "+what, func() error {
		valkey := in.get(t)
		status = valkey.Status
		if err := errors.Join(upToDate(valkey), check(status)); err != nil {
			return fmt.Errorf("%w (%s: %s)", err, status.Phase, status.Message)
		}
		return nil
	})
	return status
}

func (in *instance) awaitReady(t testing.TB) v1alpha1.ValkeyStatus {
	t.Helper()
	return in.awaitStatus(t, "to be Ready", isReady)
}

func (in *instance) awaitPhase(t testing.TB, phase v1alpha1.Phase) {
	t.Helper()
	in.awaitStatus(t, "to be "+string(phase), func(status v1alpha1.ValkeyStatus) error { return equal("the phase", status.Phase, phase) })
}

// awaitStalled waits for Stalled with that reason, and with a message that matches the pattern.
func (in *instance) awaitStalled(t testing.TB, reason, pattern string) {
	t.Helper()
	in.awaitStatus(t, "to be Stalled", func(status v1alpha1.ValkeyStatus) error {
		stalled := condition(status.Conditions, v1alpha1.ConditionStalled)
		return errors.Join(
			equal("Stalled", stalled.Status, metav1.ConditionTrue),
			equal("its reason", stalled.Reason, reason),
			matches("its message", stalled.Message, pattern))
	})
}

// awaitUnready waits until Ready is False, with a message that matches the pattern.
func (in *instance) awaitUnready(t testing.TB, pattern string) {
	t.Helper()
	in.awaitStatus(t, "to say why it is not Ready", func(status v1alpha1.ValkeyStatus) error {
		return errors.Join(isUnready(status), matches("the message", status.Message, pattern))
	})
}

func upToDate(valkey *v1alpha1.Valkey) error {
	return equal("the observed generation", valkey.Status.ObservedGeneration, valkey.Generation)
}

func isReady(status v1alpha1.ValkeyStatus) error {
	return equal("Ready", condition(status.Conditions, v1alpha1.ConditionReady).Status, metav1.ConditionTrue)
}

func isUnready(status v1alpha1.ValkeyStatus) error {
	return equal("Ready", condition(status.Conditions, v1alpha1.ConditionReady).Status, metav1.ConditionFalse)
}

func condition(conditions []metav1.Condition, name string) metav1.Condition {
	if found := meta.FindStatusCondition(conditions, name); found != nil {
		return *found
	}
	return metav1.Condition{Status: "absent"}
}

// shard returns the pods of a shard as the status lists them, waiting if it names no primary.
func (in *instance) shard(t testing.TB, shard int32) (primary string, replicas []string) {
	t.Helper()
	eventually(t, fmt.Sprintf("a primary of shard %d of %s", shard, in.name), func() error {
		primary, replicas = "", nil
		members := in.get(t).Status.Members
		for _, member := range members {
			switch {
			case member.Shard != shard:
			case member.Role == v1alpha1.RolePrimary:
				primary = member.Pod
			default:
				replicas = append(replicas, member.Pod)
			}
		}
		if primary == "" {
			return fmt.Errorf("the members are %+v", members)
		}
		return nil
	})
	return primary, replicas
}

func (in *instance) primary(t testing.TB, shard int32) string {
	t.Helper()
	primary, _ := in.shard(t, shard)
	return primary
}

func (in *instance) replica(t testing.TB, shard int32) string {
	t.Helper()
	_, replicas := in.shard(t, shard)
	if len(replicas) == 0 {
		t.Fatalf("shard %d of %s has no replica", shard, in.name)
	}
	return replicas[0]
}

func (in *instance) primaries(t testing.TB) []string {
	t.Helper()
	var names []string
	for _, member := range in.get(t).Status.Members {
		if member.Role == v1alpha1.RolePrimary {
			names = append(names, member.Pod)
		}
	}
	return names
}

// promote hands the primary role to the pod, if it does not have it.
func (in *instance) promote(t testing.TB, pod string) {
	t.Helper()
	in.ns.annotate(t, pods, pod, v1alpha1.AnnotationPromote, "true")
	in.awaitStatus(t, "to promote "+pod, func(status v1alpha1.ValkeyStatus) error {
		var role v1alpha1.Role
		for _, member := range status.Members {
			if member.Pod == pod {
				role = member.Role
			}
		}
		return errors.Join(equal("its role", role, v1alpha1.RolePrimary), in.ns.hasAnnotation(pods, pod, v1alpha1.AnnotationPromote, false))
	})
	in.awaitWhole(t)
}

// acceptDataLoss gives up on the lost copy of the first shard, and waits until the request has been carried out.
func (in *instance) acceptDataLoss(t testing.TB) {
	t.Helper()
	in.ns.annotate(t, valkeys, in.name, v1alpha1.AnnotationAcceptDataLoss, "0")
	in.awaitWhole(t)
	eventually(t, "the annotation to be removed", func() error {
		return in.ns.hasAnnotation(valkeys, in.name, v1alpha1.AnnotationAcceptDataLoss, false)
	})
}
