package e2e

import (
	"errors"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// These tests keep a core busy, so they are not parallel. `make load` runs them on every architecture, with the slower ones.

func TestLoadBusyPrimaryKeepsItsRole(t *testing.T) {
	for _, arch := range sampled(v1alpha1.ArchCluster) {
		t.Run(string(arch), func(t *testing.T) {
			in := newInstance(t, archSpec(arch))
			primary := in.primary(t, 0)
			step(t, "through one long script", func(t *testing.T) {
				in.undisturbed(t, func() { require(t, <-in.begin(t, primary, spinning(7*time.Second))) })
				in.ns.awaitEvent(t, v1alpha1.EventServerBusy, primary+" was busy with a script")
			})
			step(t, "and takes a new user, while clients loop a short one", func(t *testing.T) {
				in.undisturbed(t, func() {
					target := must(in.direct(in.defaultLogin(t), primary, serverPort))(t)
					defer in.ns.client(t).startLoad(t, wire.Load{Clients: 4, Args: spinning(500 * time.Millisecond), Keys: wire.Keys{Target: target}})()
					time.Sleep(2 * failureTimeout)
					in.createUser(t, "app").awaitReady(t)
				})
			})
			require(t, in.answers(t, in.defaultLogin(t), primary, "ROLE", asPrimary))
		})
	}
}

func TestLoadCopyStaysWithinTheMemoryLimit(t *testing.T) {
	for _, arch := range sampled(v1alpha1.ArchReplica) {
		if arch == v1alpha1.ArchCluster {
			continue // Its data would be spread over three shards.
		}
		t.Run(string(arch), func(t *testing.T) {
			// The delay stands in for size. The replica may not put the snapshot on its node's disk either.
			in := newInstance(t, archSpec(arch), "config: {rdb-key-save-delay: 30}", "resources: {limits: {memory: 256Mi, ephemeral-storage: 60Mi}}")
			seeded := in.writeBulk(t, "key:", 130)
			primary, replica, before := in.primary(t, 0), in.replica(t, 0), in.incarnations(t)
			in.underLedger(t, keepsAcknowledged, func() {
				defer in.ns.client(t).startLoad(t, wire.Load{Clients: 2, Keys: seeded.keysIn(t, in)})()
				in.deletePods(t, gracefully, replica)
				in.ns.awaitEvent(t, v1alpha1.EventMemoryPressure, primary+" holds writes")
				in.awaitWhole(t)
			})
			_, err := in.shell(replica, "[ ! -e /data/dump.rdb ]")
			require(t, errors.Join(err, in.notRestartedSince(t, before, primary), in.ns.hasNoEvent(t, v1alpha1.EventFailover)))
			seeded.expectIn(t, in)
		})
	}
}

func TestLoadPlannedRestartResumes(t *testing.T) {
	t.Parallel()
	forArchs(t, sampled(v1alpha1.ArchReplica), func(t *testing.T, arch v1alpha1.Arch) {
		in := newInstance(t, archSpec(arch), withStorage)
		seeded, first := in.seed(t), in.replica(t, 0)
		must(in.shell(first, "echo > /data/temp-1.rdb; echo > /data/appendonlydir/temp-rewriteaof-1.aof"))(t)
		in.underLedger(t, keepsAcknowledged, func() { in.change(t, restartSpec()) })
		for _, pod := range in.memberNames(t) {
			log := must(kubectl("logs", "--namespace", in.ns.name, pod, "--container", serverContainer))(t)
			require(t, errors.Join(matches("the log of "+pod, log, "Successful partial resync"), equal("the full syncs from "+pod, in.infoNumber(t, pod, "sync_full"), 0)))
		}
		require(t, equal("what is left over", must(in.shell(first, `for f in /data/temp-* /data/*/temp-* /data/dump.rdb; do [ ! -e "$f" ] || echo "$f"; done`))(t), ""))
		seeded.verify(t)
	})
}
