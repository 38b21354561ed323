//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Kubernetes reports no failure for most of these, so each takes a minute to stall.
func TestMatrixPodThatNeverServes(t *testing.T) {
	neverReady := fmt.Sprintf(`podTemplate: {spec: {containers: [{name: sidecar, image: "%s", command: [valkey-server, --port, "7000", --save, ""],
  readinessProbe: {tcpSocket: {port: 1}}, securityContext: %s}]}}`, image(newestVersion), restrictedContainer)
	for _, test := range []struct {
		name         string
		base         []string
		spec, revert []string
		message      string
	}{
		{name: "missing ConfigMap", spec: []string{withModule}, revert: []string{"{modules: null, podTemplate: null}"}, message: "has not started"},
		{
			name: "refused on creation", spec: []string{"podTemplate: {spec: {priorityClassName: absent}}"},
			revert: []string{"podTemplate: null"}, message: "StatefulSet cache-0",
		},
		{
			name: "sidecar never ready, in an upgrade", base: []string{withStorage, versionSpec(oldestVersion)},
			spec: []string{neverReady, versionSpec(newestVersion)}, revert: []string{"podTemplate: null", versionSpec(oldestVersion)}, message: `not ready.*sidecar`,
		},
		{
			name: "more CPU than a node has", base: []string{memorySpec("256Mi")}, spec: []string{"resources: {requests: {cpu: 1000}}"},
			revert: []string{"resources: {requests: {cpu: null}}"}, message: "Insufficient cpu",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			in := newInstance(t, test.base...)
			seeded := in.seed(t)
			in.underLedger(t, neverFails, func() {
				before, primary := in.incarnations(t), in.primary(t, 0)
				template := must(in.pod(primary))(t).Spec.Containers[0].Resources.String()
				in.edit(t, test.spec...)
				in.awaitStalled(t, v1alpha1.ReasonMemberFailed, test.message)
				consistently(t, 3*time.Second, "the primary to be left alone", func() error {
					return errors.Join(in.notRestartedSince(t, before, primary), equal("the primary", in.primary(t, 0), primary),
						equal("its resources", must(in.pod(primary))(t).Spec.Containers[0].Resources.String(), template))
				})
				in.change(t, test.revert...)
				require(t, in.notRestartedSince(t, before, primary))
			})
			seeded.verify(t)
		})
	}
}

func TestMatrixReshardLosesAnEnd(t *testing.T) {
	for _, version := range []string{oldestVersion, newestVersion} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			in := newInstance(t, "arch: cluster", versionSpec(version), withStorage)
			seeded := dataset{in: in, prefix: "big:", count: 20_000, size: 2000}.write(t)
			killMidway := func(t *testing.T, shards int, victim int32) {
				in.underLedger(t, keepsReplicated, func() {
					in.edit(t, fmt.Sprintf("shards: %d", shards))
					in.awaitStatus(t, "to move slots", func(status v1alpha1.ValkeyStatus) error {
						return matches("the message", status.Message, "moving slots")
					})
					serverKilled.inject(t, in, in.primary(t, victim))
				})
				checkShards(t, in, shards)
				seeded.verify(t)
			}
			step(t, "the target", func(t *testing.T) { killMidway(t, 4, 3) })
			step(t, "the source", func(t *testing.T) { killMidway(t, 3, 3) })
		})
	}
}

// The marks are what a target's nodes.conf holds when it dies in a key-by-key move that its successor then finishes.
// Whether they do harm depends on whom the server hears first, hence the rounds.
func TestMatrixOldPrimaryReturnsWithAnImportMark(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "arch: cluster", versionSpec(oldestVersion), withStorage)
	seeded, admin := in.seed(t), in.admin(t)
	idOf := func(shard int32) string { return in.nodeID(t, admin, in.primary(t, shard)) }
	for range 6 {
		old := in.primary(t, 1)
		// It is told that it imports its first slot from shard 0 and its last from shard 2, which claim neither.
		script := fmt.Sprintf(`s/ 0-5460$/ 0-5461/; s/ 10923-16383$/ 10922-16383/; s/ 5461-10922$/ 5462-10921 [5461-<-%s] [10922-<-%s]/`, idOf(0), idOf(2))
		in.freeze(t, old)
		must(in.shell(old, `sed -i '`+script+`' /data/nodes.conf && grep -q -e '-<-' /data/nodes.conf`))(t)
		in.crash(t, killContainer, old)
		in.awaitWhole(t)
		seeded.verify(t)
	}
}

func TestMatrixShardsOnVolumes(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "{arch: cluster, shards: 4}", onePod, withStorage)
	seeded := in.seed(t)

	step(t, "are drained when retained beyond the spec", func(t *testing.T) {
		deleteInstance(t, in)
		in.ns.createInstance(t, in.name, "arch: cluster", onePod, withStorage).awaitWhole(t)
		checkShards(t, in, 3)
		in.ns.awaitAbsent(t, claims, claimOf("cache-3-0"))
		seeded.verify(t)
	})
	step(t, "come back empty", func(t *testing.T) {
		reshard(t, in, 4)
		seeded.verify(t)
	})
}

func TestMatrixRemovedShardTakesItsExternalServices(t *testing.T) {
	for _, serviceType := range []corev1.ServiceType{corev1.ServiceTypeNodePort, corev1.ServiceTypeLoadBalancer} {
		t.Run(string(serviceType), func(t *testing.T) {
			t.Parallel()
			in := newInstance(t, "{arch: cluster, shards: 4}", onePod)
			seeded := in.seed(t)
			in.expose(t, serviceType)
			must(in.ns.service("cache-3-0-external"))(t)
			in.change(t, "shards: 3")
			in.ns.awaitAbsent(t, services, "cache-3-0-external")
			in.awaitExposed(t, serviceType)
			checkShards(t, in, 3)
			seeded.verify(t)
		})
	}
}

func TestMatrixOwnSentinelsStayUntilSharedOnesWork(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "arch: failover")
	require(t, in.ns.create(t, valkeySentinels, sharedName, nowhere))
	in.underLedger(t, keepsAcknowledged, func() {
		before := in.incarnations(t)
		in.edit(t, "sentinel: {sharedName: "+sharedName+"}")
		in.awaitUnready(t, "waiting for ValkeySentinel")
		consistently(t, 2*time.Second, "its own Sentinels to stay", func() error { return in.notRestartedSince(t, before) })
		in.sharedSentinel = sharedName
		require(t, in.ns.editSpec(t, valkeySentinels, sharedName, "podTemplate: null"))
	})
	in.ns.awaitAbsent(t, statefulSets, "cache-sentinel")
}

func TestMatrixUnreachableAddressIsNotAnnouncedAfterARestart(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "arch: failover")
	admin, replica := in.admin(t), in.replica(t, 0)
	in.underLedger(t, keepsAcknowledged, func() {
		in.edit(t, accessSpec(corev1.ServiceTypeNodePort), "access: {hostname: absent."+in.ns.name+".svc}")
		in.awaitUnready(t, "until members can reach")
		in.deletePods(t, gracefully, replica)
		internal := must(in.ns.service(replica))(t).Spec.ClusterIP
		eventually(t, replica+" to rejoin", func() error { return in.answers(t, admin, replica, "ROLE", asReplica) })
		require(t, in.answers(t, admin, replica, "CONFIG GET replica-announce-ip", internal))
		in.change(t, "access: null")
	})
}

// It cordons nodes, so it runs alone.
func TestMatrixDrainOfANodeWithEveryCopy(t *testing.T) {
	for _, arch := range architectures {
		t.Run(string(arch), func(t *testing.T) {
			ns, node := newNamespace(t), workers[len(workers)-1]
			ns.client(t)
			var uncordons []func()
			for _, other := range workers[:len(workers)-1] {
				uncordons = append(uncordons, cordon(t, other))
			}
			in := ns.createInstance(t, "cache", archSpec(arch))
			seeded := in.seed(t)
			for _, member := range in.get(t).Status.Members {
				require(t, equal("the node of "+member.Pod, member.Node, node))
			}
			for _, uncordon := range uncordons {
				uncordon()
			}

			in.underLedger(t, keepsAcknowledged, func() {
				cordon(t, node)
				must(kubectl("drain", node, "--pod-selector", v1alpha1.LabelInstance, "--delete-emptydir-data", "--timeout", patience.String()))(t)
			})
			seeded.verify(t)
		})
	}
}
