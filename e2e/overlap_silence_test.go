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

// The tests of this file are about silence or refusal being taken for death.

func TestOverlapLeaseKeepsItsLength(t *testing.T) {
	ns := fw.NewQuietNamespace(t)
	pairs := ns.CreatePairs(t, fw.Unsharded, "failureTimeout: 20s")
	var direct []fw.Rivals
	for _, p := range pairs {
		direct = append(direct, p.StartRivals(t, ns.ClientOn(t, fw.Workers[1])))
	}
	heal := fw.Partition(t, fw.Workers[1], "all")
	for _, p := range pairs {
		p.Edit(t, "failureTimeout: 2s")
	}
	for i := range pairs {
		direct[i].Successor.AwaitWrites(t)
	}
	heal()
	for i, p := range pairs {
		p.AwaitWhole(t)
		fw.Require(t, direct[i].TookTurns(t))
	}
	// The old primary had acknowledged writes until its lease ran out.
	for _, p := range pairs {
		ns.AwaitEvent(t, v1alpha1.EventDataLost, p.A)
		ns.AwaitEvent(t, v1alpha1.EventFailover, p.B+" .* in place of "+p.A)
	}
}

func TestOverlapRefusalIsNotDeath(t *testing.T) {
	ns := fw.NewQuietNamespace(t)
	lone := ns.CreateInstance(t, "lone", fw.OnePod, fw.PreferNode(fw.Workers[1]))
	pairs := ns.CreatePairs(t, fw.Unsharded, "failureTimeout: 8s")
	seeded := lone.Seed(t)
	fw.Require(t, fw.Equal("the node of the only copy", lone.Get(t).Status.Members[0].Node, fw.Workers[1]))
	var direct []fw.Rivals
	for _, p := range pairs {
		direct = append(direct, p.StartRivals(t, ns.ClientOn(t, fw.Workers[1])))
	}

	heal := fw.PartitionWith(t, fw.Workers[1], "--reject", "--from", fw.Workers[0], fw.Workers[2])
	// The new member is empty, and must not take the place of the one that refuses the operator.
	lone.Edit(t, "replicasPerShard: 1")
	for i := range pairs {
		direct[i].Successor.AwaitWrites(t)
	}
	fw.Consistently(t, 2*fw.FailureTimeout, "the empty member to wait", func() error { return lone.RefusesWrites(t, "lone-0-1") })
	heal()
	for i, p := range pairs {
		p.AwaitWhole(t)
		fw.Require(t, direct[i].TookTurns(t))
	}
	lone.AwaitWhole(t)
	seeded.Verify(t)
}

func TestOverlapSentinelsOnASilentNodeAreNotReplaced(t *testing.T) {
	ns := fw.NewQuietNamespace(t, "--lost-node-timeout=2s")
	p := fw.Pair{Instance: ns.CreateInstance(t, "cache", "arch: failover", fw.MembersApart(), `
spread: None
sentinel:
  podTemplate:
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 100, preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [`+fw.Workers[1]+`]}]}}`)}.Aimed(t)
	for _, name := range fw.SentinelPods(p.Get(t)) {
		fw.Require(t, fw.Equal("the node of "+name, fw.Must(p.Pod(name))(t).Spec.NodeName, fw.Workers[1]))
	}
	before, direct := p.Incarnations(t), p.StartRivals(t, ns.ClientOn(t, fw.Workers[1]))

	heal := fw.Partition(t, fw.Workers[1], "all")
	p.AwaitStalled(t, v1alpha1.ReasonNodeLost, "out-of-service")
	// Nor may the operator become the authority while the primary has Sentinels on its side.
	p.Edit(t, "{arch: replica, sentinel: null}")
	fw.Consistently(t, 3*fw.FailureTimeout+time.Second, "no second primary", func() error {
		return errors.Join(p.NotRestartedSince(t, before), p.RefusesWrites(t, p.B))
	})
	heal()
	p.AwaitWhole(t)
	fw.Require(t, direct.TookTurns(t))
	expectNoLoss(t, direct.Incumbent, p.Instance)
}

func expectNoLoss(t testing.TB, l *fw.Ledger, in *fw.Instance) {
	t.Helper()
	audit := wire.Audit{ID: l.Spec.ID, Target: in.Service(t, in.DefaultLogin(t))}
	fw.Require(t, fw.Equal("the number of lost writes", len(fw.Must(fw.Call[wire.Losses](l.Client, wire.PathLedgerAudit, audit))(t).Acknowledged), 0))
}
