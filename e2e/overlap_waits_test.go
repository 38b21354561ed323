//go:build sweep

package e2e

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// The tests of this file are about waiting for ever or in silence, and about a status that is not true.

func TestOverlapHandoverToAReplicaThatIsStuck(t *testing.T) {
	ns := newQuietNamespace(t)
	p := ns.createPairs(t, unsharded[:1])[0]
	admin, writer := p.admin(t), p.startLedger(t, keepsAcknowledged)
	promoteStuck := func(t *testing.T) {
		require(t, p.answers(t, admin, p.b, "CLIENT PAUSE 120000 WRITE", okay))
		writer.awaitWrites(t)
		ns.annotate(t, pods, p.b, v1alpha1.AnnotationPromote, "true")
	}

	// This comes first, since no handover begins to a replica whose last ones failed.
	step(t, "is called off when the replica is lost", func(t *testing.T) {
		promoteStuck(t)
		eventually(t, "a handover to be under way", func() error {
			recorded := must(kube.CoreV1().ConfigMaps(ns.name).Get(ctx, p.name+"-state", metav1.GetOptions{}))(t).Data["state.json"]
			return matches("the state", recorded, `"primary": "`+p.b)
		})
		powerOn := powerOff(t, workers[2])
		p.awaitUnready(t, "does not answer")
		require(t, p.answers(t, admin, p.a, "ROLE", asPrimary))
		p.awaitWrite(t, p.a, "alone")
		consistently(t, 2*failureTimeout, "the primary to take writes", func() error { return p.writes(t, p.a, "alone") })
		powerOn()
		p.expectKept(t, "alone")
	})
	step(t, "holds no write, and is refused", func(t *testing.T) {
		before := writer.awaitWrites(t).progress(t)
		promoteStuck(t)
		ns.awaitEvent(t, v1alpha1.ReasonRefused, "not promoting "+p.b+": it (does not keep up|is syncing)")
		require(t, equal("the failed writes", writer.awaitWrites(t).progress(t).Errors, before.Errors))
		require(t, p.answers(t, admin, p.b, "CLIENT UNPAUSE", okay))
	})
	writer.verify(t)
}

func TestOverlapCorrectedSpecHealsLostShards(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	label := "e2e.valkeeper.dev/" + ns.name
	for _, node := range workers {
		labelNode(t, node, label)
	}
	in := ns.createInstance(t, "cache", "arch: cluster", withStorage, fmt.Sprintf(`podTemplate: {spec: {nodeSelector: {%s: "true"}}}`, label))
	seeded := in.seed(t)
	for _, node := range workers {
		patchNode(t, node, fmt.Sprintf(`{"metadata": {"labels": {%q: null}}}`, label))
	}
	in.deletePods(t, gracefully, "cache-1-0", "cache-1-1", "cache-2-0", "cache-2-1")
	in.awaitStalled(t, v1alpha1.ReasonWaitingForCopy, noNodeFits)
	// Until the first shard has noticed, it can still try the corrected spec in its turn.
	for _, pod := range []string{"cache-0-0", "cache-0-1"} {
		eventually(t, pod+" to find the cluster down", func() error {
			return in.answers(t, in.defaultLogin(t), pod, "CLUSTER INFO", "cluster_state:fail")
		})
	}
	in.change(t, "podTemplate: null")
	seeded.verify(t)
}

func TestOverlapCorrectedAgentImageHeals(t *testing.T) {
	stopOperator(t)
	ns := newNamespace(t)
	operator := ns.runOperator(t, "", "--agent-image=127.0.0.1:1/valkeeper:absent")
	in := ns.createInstance(t, "cache")
	in.awaitUnready(t, "(?i)pull")
	operator.stop()
	ns.runOperator(t, "")
	in.awaitReady(t)
}

func TestOverlapReplicaThatCannotSyncStalls(t *testing.T) {
	t.Parallel()
	in := newInstance(t, withTLS)
	admin, replica := in.admin(t), in.replica(t, 0)
	in.cutReplication(t, admin, in.primary(t, 0), replica)
	in.awaitStalled(t, v1alpha1.ReasonSyncFailed, replica+": it cannot sync from its primary: .*(PRIMARY|SYNC)")
	in.deletePods(t, gracefully, replica)
	in.awaitWhole(t)
}

// A stale route to a pod of another instance leaves a Sentinel in the same state.
func TestOverlapSentinelsGetOverAFailedLogin(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "arch: failover")
	admin, replica := in.admin(t), in.replica(t, 0)
	eventually(t, "a Sentinel to lose the replica", func() error {
		require(t, in.answers(t, admin, replica, "ACL DELUSER "+protocol.SentinelAccount, "^[01]$"))
		return matches("the message", in.get(t).Status.Message, "has not met "+replica)
	})
	in.awaitWhole(t)
	in.promote(t, replica)
}

// Sentinels restart to forget a stranger, which sets back their timers for every instance that they watch.
func TestOverlapTroubleInOneInstanceLetsSharedSentinelsFailOverAnother(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	require(t, ns.create(t, valkeySentinels, sharedName))
	carts, orders := ns.createInstance(t, "carts", sharedSpec), ns.createInstance(t, "orders", sharedSpec, "failureTimeout: 6s")
	carts.awaitWhole(t)
	orders.awaitWhole(t)
	admin, primary := carts.admin(t), orders.primary(t, 0)
	must(carts.shell(carts.replica(t, 0), fmt.Sprintf(
		"mkdir /data/stranger && valkey-server --daemonize yes --dir /data/stranger --port 7000 --replicaof %s %s --masteruser %s --masterauth %s",
		carts.podIP(must(carts.pod(carts.primary(t, 0)))(t)), serverPort, admin.username, admin.password)))(t)
	carts.awaitUnready(t, "has not met")

	orders.freeze(t, primary)
	orders.awaitSuccessor(t, primary)
}

// Valkey aborts on such a file, where it exits on other damage.
func TestOverlapDamagedNodesFileIsRebuilt(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "arch: cluster", withStorage)
	seeded, replica := in.seed(t), in.replica(t, 0)
	in.crash(t, "echo damage >> /data/nodes.conf && "+signalServer("KILL"), replica)
	in.awaitWhole(t)
	seeded.verify(t)
}

func TestOverlapOptionsThatBlockWrites(t *testing.T) {
	t.Parallel()
	in := newInstance(t, memorySpec("256Mi"))
	in.edit(t, "config: {min-replicas-to-write: 2}")
	in.awaitStalled(t, v1alpha1.ReasonInvalidConfig, "min-replicas-to-write is 2")
	in.awaitAvailable(t, metav1.ConditionFalse)
	require(t, in.refusesWrites(t, in.primary(t, 0)))

	in.change(t, "config: {min-replicas-to-write: 1, maxmemory: 1Gi}")
	in.awaitAvailable(t, metav1.ConditionTrue)
	in.ns.awaitEvent(t, v1alpha1.EventRiskyConfig, "during each roll")
	in.ns.awaitEvent(t, v1alpha1.EventRiskyConfig, "maxmemory is 1024 MiB and the memory limit 256 MiB")

	in.freeze(t, in.replica(t, 0))
	in.awaitAvailable(t, metav1.ConditionFalse)
}
