//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// The tests of this file are about a member that takes the primary role while another has it.

// A server that has just started calls the cluster ok for one node timeout, though it has heard from no one.
func TestOverlapClusterPrimaryRestartsWhileCutOff(t *testing.T) {
	// It says so after two seconds, and may not ping a node for half a timeout. The two cases differ in which comes first.
	for _, timeout := range []time.Duration{fw.FailureTimeout, 2 * fw.FailureTimeout} {
		t.Run(timeout.String(), func(t *testing.T) { restartCutOffPrimary(t, timeout) })
	}
}

func restartCutOffPrimary(t *testing.T, timeout time.Duration) {
	ns := fw.NewQuietNamespace(t)
	p := ns.CreateClusterPair(t, fw.WithStorage, "failureTimeout: "+timeout.String())
	direct := p.StartRivals(t, ns.ClientOn(t, fw.Workers[1]))

	// The control plane still reaches the node, to crash the container.
	heal := fw.PartitionWith(t, fw.Workers[1], "--from", fw.Workers[0], fw.Workers[2])
	direct.Successor.AwaitWrites(t)
	p.Crash(t, fw.KillContainer, p.A)
	before := direct.Incumbent.Progress(t).Acknowledged
	fw.Consistently(t, 2*timeout, "the old primary to take no write", func() error {
		return fw.Equal("the number that it has acknowledged since its restart", direct.Incumbent.Progress(t).Acknowledged-before, 0)
	})
	heal()
	p.AwaitWhole(t)
	expectFenced(t, p.Instance, direct.Overlap(t))
	expectNoLoss(t, direct.Successor, p.Instance)
}

func TestOverlapPromotionThatMostSentinelsMissWaits(t *testing.T) {
	// A Sentinel drops a silent link after half of this, and with it the command that waits there.
	const timeout = 20 * time.Second
	fw.StopOperator(t)
	ns := fw.NewNamespace(t)
	ns.RunOperator(t, fw.Workers[2])
	in := ns.CreateInstance(t, "cache", "arch: failover", "spread: None", "failureTimeout: "+timeout.String(), fw.MembersApart(),
		"sentinel: {podTemplate: {spec: {schedulingGates: [{name: e2e.valkeeper.dev/placed}]}}}")
	// A replica asks the first Sentinel to promote it. The other two are beside the primary.
	sentinels := fw.SentinelPods(in.Get(t))
	for i, node := range []string{fw.Workers[0], fw.Workers[1], fw.Workers[1]} {
		in.Place(t, sentinels[i], node)
	}
	p := fw.Pair{Instance: in}.Aimed(t)
	via, successor := p.ThroughSentinels(t), fw.Must(p.Announced(t, p.B, fw.ServerPort))(t)
	promoter := fw.Must(p.Direct(fw.Login{Password: via.SentinelPassword}, sentinels[0], fw.SentinelPort))(t)
	direct := p.StartRivals(t, ns.ClientOn(t, fw.Workers[1]))

	// The Sentinel takes the order, and its command to the replica is held up until the primary is cut off. The agent would not wait for it.
	barPromotion(t, p, p.Admin(t), protocol.AgentAccount)
	release := fw.PartitionWith(t, fw.Workers[0], "--one-way", "--from", fw.Workers[1], fw.Workers[2])
	ns.Annotate(t, fw.Pods, p.B, v1alpha1.AnnotationPromote, "true")
	fw.Eventually(t, "the Sentinel to begin a failover", func() error {
		return ns.Client(t).Answers(promoter, "SENTINEL MASTER "+via.SentinelGroup, "failover_in_progress")
	})
	heal := fw.PartitionWith(t, fw.Workers[1], "--from", fw.Workers[0], fw.Workers[2])
	release()
	fw.Eventually(t, "the Sentinel to promote the replica", func() error {
		return ns.Client(t).Answers(promoter, "SENTINEL GET-MASTER-ADDR-BY-NAME "+via.SentinelGroup, "^"+regexp.QuoteMeta(successor.Host)+" ")
	})

	// The primary ends its pause, and gets a lease from the other two.
	direct.Incumbent.AwaitWrites(t)
	fw.Consistently(t, timeout, "the replica to wait", func() error {
		return fw.Equal("the number of writes that it has acknowledged", direct.Successor.Progress(t).Acknowledged, 0)
	})
	heal()
	p.AwaitWhole(t)
	fw.Require(t, direct.TookTurns(t))
	expectNoLoss(t, direct.Incumbent, p.Instance)
}

// A cluster flags a primary as failed for two node timeouts, however soon it is back.
func TestOverlapClusterReplicaDoesNotStandAgainstAPrimaryThatIsBack(t *testing.T) {
	ns := fw.NewQuietNamespace(t)
	p := ns.CreateClusterPair(t, fw.WithStorage, "failureTimeout: 12s")
	who := p.DefaultLogin(t)
	flags := "(?m)^" + p.NodeID(t, who, p.A) + ` \S+ master`

	// The replica goes first, so that the primary cannot hand over.
	p.DeletePods(t, fw.Gracefully, p.B)
	p.DeletePods(t, fw.Gracefully, p.A)
	p.Place(t, p.B, fw.Workers[2])
	fw.Eventually(t, "the replica to flag the primary", func() error {
		// Its port is closed until it has synced.
		nodes, err := p.Shell(p.B, `while read -r line; do echo "$line"; done < /data/nodes.conf`)
		return errors.Join(err, fw.Matches("nodes.conf", nodes, flags+",fail[, ]"))
	})
	p.Place(t, p.A, fw.Workers[1])
	p.AwaitWrite(t, p.A, fw.InFirstShard)
	writer := ns.Client(t).NewLedger(fw.Must(p.Direct(who, p.A, fw.ServerPort))(t), fw.KeepsAcknowledged)
	writer.Spec.ID = fw.InFirstShard + writer.Spec.ID
	writer.Start(t)
	fw.Eventually(t, "the replica to sync", func() error { return p.Answers(t, who, p.B, "ROLE", fw.AsReplica+"|"+fw.AsPrimary) })
	fw.Require(t, errors.Join(p.Answers(t, who, p.B, "ROLE", fw.AsReplica), p.Answers(t, who, p.B, "CLUSTER NODES", flags+",fail[, ]")))

	fw.Eventually(t, "the flag to be cleared", func() error {
		fw.Require(t, p.Answers(t, who, p.A, "ROLE", fw.AsPrimary))
		return p.Answers(t, who, p.B, "CLUSTER NODES", flags+"(,nofailover)? ")
	})
	p.AwaitWhole(t)
	fw.Require(t, fw.Equal("the primary", p.Primary(t, 0), p.A))
	writer.Verify(t)
}

// The bundle no longer lists such a member, so it knows of no others.
func TestOverlapRemovedMemberDoesNotTakeTheRole(t *testing.T) {
	t.Parallel()
	const leaving = "cache-0-1"
	in := fw.NewInstance(t, fw.WithStorage)
	seeded, who := in.Seed(t), in.DefaultLogin(t)

	deletePod := in.NS.HoldDeletion(t, leaving)
	in.Edit(t, fw.OnePod)
	fw.Eventually(t, "its mounted bundle to leave it out", func() error {
		// A change to the pod has the kubelet refresh the Secret.
		in.NS.Annotate(t, fw.Pods, leaving, "e2e.valkeeper.dev/refreshed", time.Now().String())
		_, err := in.Shell(leaving, fmt.Sprintf(`while read -r line || [ "$line" ]; do case $line in *'"%s"'*) exit 1; esac; done < %s/%s`,
			leaving, protocol.BundleDir, protocol.BundleFile))
		return err
	})
	fw.Consistently(t, 4*fw.FailureTimeout, "it to stay a replica", func() error { return in.Answers(t, who, leaving, "ROLE", "^slave ") })
	deletePod()
	in.AwaitWhole(t)
	seeded.Verify(t)
}

// Thawed, it would acknowledge the writes that wait in its sockets, and its successor's volume would overwrite them.
func TestOverlapFrozenPrimaryIsKilledForASuccessorThatHasRestarted(t *testing.T) {
	fw.StopOperator(t)
	ns := fw.NewNamespace(t)
	operator := ns.RunOperator(t, fw.Workers[0])
	p := ns.CreatePairs(t, []v1alpha1.Arch{v1alpha1.ArchReplica}, fw.WithStorage)[0]

	heal := fw.PartitionWith(t, fw.Workers[1], "--from", fw.Workers[0], fw.Workers[2])
	p.Freeze(t, p.A)
	p.AwaitWrite(t, p.B, "on-b")
	operator.Stop()
	p.Crash(t, fw.KillContainer, p.B)
	heal()
	fw.Eventually(t, "the agent to kill the old primary", func() error {
		return fw.Equal("its restarts", p.Incarnations(t)[p.A].Restarts, 1)
	})
	ns.RunOperator(t, fw.Workers[0])
	p.ExpectKept(t, "on-b")
}
