//go:build sweep

package e2e

import (
	"errors"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The tests of this file are about silence or refusal being taken for death.

func TestOverlapLeaseKeepsItsLength(t *testing.T) {
	ns := newQuietNamespace(t)
	pairs := ns.createPairs(t, unsharded, "failureTimeout: 20s")
	var direct []rivals
	for _, p := range pairs {
		direct = append(direct, p.startRivals(t, ns.clientOn(t, workers[1])))
	}
	heal := partition(t, workers[1], "all")
	for _, p := range pairs {
		p.edit(t, "failureTimeout: 2s")
	}
	for i := range pairs {
		direct[i].successor.awaitWrites(t)
	}
	heal()
	for i, p := range pairs {
		p.awaitWhole(t)
		require(t, direct[i].tookTurns(t))
	}
	// The old primary had acknowledged writes until its lease ran out.
	for _, p := range pairs {
		ns.awaitEvent(t, v1alpha1.EventDataLost, p.a)
		ns.awaitEvent(t, v1alpha1.EventFailover, p.b+" .* in place of "+p.a)
	}
}

func TestOverlapRefusalIsNotDeath(t *testing.T) {
	ns := newQuietNamespace(t)
	lone := ns.createInstance(t, "lone", onePod, preferNode(workers[1]))
	pairs := ns.createPairs(t, unsharded, "failureTimeout: 8s")
	seeded := lone.seed(t)
	require(t, equal("the node of the only copy", lone.get(t).Status.Members[0].Node, workers[1]))
	var direct []rivals
	for _, p := range pairs {
		direct = append(direct, p.startRivals(t, ns.clientOn(t, workers[1])))
	}

	heal := partitionWith(t, workers[1], "--reject", "--from", workers[0], workers[2])
	// The new member is empty, and must not take the place of the one that refuses the operator.
	lone.edit(t, "replicasPerShard: 1")
	for i := range pairs {
		direct[i].successor.awaitWrites(t)
	}
	consistently(t, 2*failureTimeout, "the empty member to wait", func() error { return lone.refusesWrites(t, "lone-0-1") })
	heal()
	for i, p := range pairs {
		p.awaitWhole(t)
		require(t, direct[i].tookTurns(t))
	}
	lone.awaitWhole(t)
	seeded.verify(t)
}

func TestOverlapSentinelsOnASilentNodeAreNotReplaced(t *testing.T) {
	ns := newQuietNamespace(t, "--lost-node-timeout=2s")
	p := pair{instance: ns.createInstance(t, "cache", "arch: failover", membersApart(), `
spread: None
sentinel:
  podTemplate:
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 100, preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [`+workers[1]+`]}]}}`)}.aimed(t)
	for _, name := range sentinelPods(p.get(t)) {
		require(t, equal("the node of "+name, must(p.pod(name))(t).Spec.NodeName, workers[1]))
	}
	before, direct := p.incarnations(t), p.startRivals(t, ns.clientOn(t, workers[1]))

	heal := partition(t, workers[1], "all")
	p.awaitStalled(t, v1alpha1.ReasonNodeLost, "out-of-service")
	// Nor may the operator become the authority while the primary has Sentinels on its side.
	p.edit(t, "{arch: replica, sentinel: null}")
	consistently(t, 3*failureTimeout+time.Second, "no second primary", func() error {
		return errors.Join(p.notRestartedSince(t, before), p.refusesWrites(t, p.b))
	})
	heal()
	p.awaitWhole(t)
	require(t, direct.tookTurns(t))
	direct.incumbent.expectNoLoss(t, p.instance)
}

func (l *ledger) expectNoLoss(t testing.TB, in *instance) {
	t.Helper()
	audit := wire.Audit{ID: l.spec.ID, Target: in.service(t, in.defaultLogin(t))}
	require(t, equal("the number of lost writes", len(must(call[wire.Losses](l.client, wire.PathLedgerAudit, audit))(t).Acknowledged), 0))
}
