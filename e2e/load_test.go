//go:build sweep

package e2e

import (
	"errors"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// These tests keep a core busy, so they are not parallel.

// Clients loop a short script, and the primary also has to accept a new user meanwhile.
func TestLoadBusyPrimaryKeepsItsRole(t *testing.T) {
	for _, arch := range fw.Architectures {
		t.Run(string(arch), func(t *testing.T) {
			in := fw.NewInstance(t, fw.ArchSpec(arch))
			primary := in.Primary(t, 0)
			in.Undisturbed(t, func() {
				target := fw.Must(in.Direct(in.DefaultLogin(t), primary, fw.ServerPort))(t)
				defer in.NS.Client(t).StartLoad(t, wire.Load{Clients: 4, Args: fw.Spinning(500 * time.Millisecond), Keys: wire.Keys{Target: target}})()
				time.Sleep(2 * fw.FailureTimeout)
				in.CreateUser(t, "app").AwaitReady(t)
			})
			fw.Require(t, in.Answers(t, in.DefaultLogin(t), primary, "ROLE", fw.AsPrimary))
		})
	}
}

func TestLoadCopyStaysWithinTheMemoryLimit(t *testing.T) {
	for _, arch := range fw.Architectures {
		if arch == v1alpha1.ArchCluster {
			continue // Its data would be spread over three shards.
		}
		t.Run(string(arch), func(t *testing.T) {
			// The delay stands in for size. The replica may not put the snapshot on its node's disk either.
			in := fw.NewInstance(t, fw.ArchSpec(arch), "config: {rdb-key-save-delay: 30}", "resources: {limits: {memory: 256Mi, ephemeral-storage: 60Mi}}")
			seeded := in.WriteBulk(t, "key:", 130)
			primary, replica, before := in.Primary(t, 0), in.Replica(t, 0), in.Incarnations(t)
			in.UnderLedger(t, fw.KeepsAcknowledged, func() {
				defer in.NS.Client(t).StartLoad(t, wire.Load{Clients: 2, Keys: seeded.KeysIn(t, in)})()
				in.DeletePods(t, fw.Gracefully, replica)
				in.NS.AwaitEvent(t, v1alpha1.EventMemoryPressure, primary+" holds writes")
				in.AwaitWhole(t)
			})
			_, err := in.Shell(replica, "[ ! -e /data/dump.rdb ]")
			fw.Require(t, errors.Join(err, in.NotRestartedSince(t, before, primary), in.NS.HasNoEvent(t, v1alpha1.EventFailover)))
			seeded.ExpectIn(t, in)
		})
	}
}

func TestLoadPlannedRestartResumes(t *testing.T) {
	t.Parallel()
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch), fw.WithStorage)
		seeded, first := in.Seed(t), in.Replica(t, 0)
		fw.Must(in.Shell(first, "echo > /data/temp-1.rdb; echo > /data/appendonlydir/temp-rewriteaof-1.aof"))(t)
		in.UnderLedger(t, fw.KeepsAcknowledged, func() { in.Change(t, fw.RestartSpec()) })
		for _, pod := range in.MemberNames(t) {
			log := fw.Must(fw.Kubectl("logs", "--namespace", in.NS.Name, pod, "--container", fw.ServerContainer))(t)
			fw.Require(t, errors.Join(fw.Matches("the log of "+pod, log, "Successful partial resync"), fw.Equal("the full syncs from "+pod, in.InfoNumber(t, pod, "sync_full"), 0)))
		}
		fw.Require(t, fw.Equal("what is left over", fw.Must(in.Shell(first, `for f in /data/temp-* /data/*/temp-* /data/dump.rdb; do [ ! -e "$f" ] || echo "$f"; done`))(t), ""))
		seeded.Verify(t)
	})
}
