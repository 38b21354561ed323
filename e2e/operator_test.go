package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestOperatorIsStopped(t *testing.T) {
	ns := fw.NewNamespace(t)
	// With no operator its lease rests on one replica, and must outlast the load of two others failing over.
	const lease = 8 * time.Second
	replica := ns.CreateInstance(t, "replica", fw.WithStorage, "failureTimeout: "+lease.String())
	failover := ns.CreateInstance(t, "failover", "arch: failover", fw.WithStorage)
	cluster := ns.CreateInstance(t, "cluster", "arch: cluster", fw.WithStorage)
	all := []*fw.Instance{replica, failover, cluster}

	seeded, logins := map[*fw.Instance]fw.Dataset{}, map[*fw.Instance]fw.Login{}
	for _, in := range all {
		seeded[in], logins[in] = in.Seed(t), in.CreateUser(t, in.Name+"-app").AwaitReady(t)
	}
	ns.SetPassword(t, "stranded", "stranded-password")
	replica.CreateUser(t, "stranded", "passwordSecrets: [stranded]")
	ns.AwaitFinalizer(t, fw.Secrets, "stranded", true)
	writers := map[*fw.Instance]*fw.Ledger{
		replica:  replica.StartLedger(t, fw.NeverFails),
		cluster:  cluster.StartLedger(t, fw.KeepsReplicated),
		failover: ns.Client(t).NewLedger(failover.ThroughSentinels(t), fw.KeepsReplicated).Start(t).AwaitWrites(t),
	}
	start, vouchEnds := fw.StopOperator(t), time.Now().Add(lease)

	for _, in := range []*fw.Instance{failover, cluster} {
		fw.Step(t, in.Name+" fails over and rejoins", func(t *testing.T) {
			first, second := in.Primary(t, 0), in.Replica(t, 0)
			rejoins := func(pod string) {
				writers[in].AwaitWrites(t)
				var answer string
				fw.Eventually(t, pod+" to take a connection", func() error {
					answer = in.AskInside(logins[in], pod, "PING")
					// After a failed login valkey-cli goes on without one.
					return fw.Matches("its answer", answer, fw.Pong+"|NOAUTH|"+fw.WrongPassword+"|"+fw.NoPermission)
				})
				fw.Require(t, fw.Matches("the first answer to a declared user", answer, fw.Pong))
				fw.Eventually(t, pod+" to rejoin", func() error { return in.AnswersInside(in.DefaultLogin(t), pod, "ROLE", fw.AsReplica) })
			}
			fw.ServerKilled.Inject(t, in, first)
			rejoins(first)
			fw.PodDeleted.Inject(t, in, second)
			rejoins(second)
			writers[in].Verify(t)
		})
	}
	fw.Step(t, "replica goes on serving", func(t *testing.T) {
		time.Sleep(time.Until(vouchEnds))
		writers[replica].AwaitWrites(t)
		writers[replica].Verify(t)
	})

	fw.Require(t, ns.Patch(t, fw.ValkeyUsers, "stranded", "metadata: {finalizers: null}"))
	fw.User{NS: ns, Name: "stranded"}.Remove(t)
	before := map[*fw.Instance]fw.Incarnations{}
	for _, in := range all {
		before[in] = in.Incarnations(t)
	}
	undisturbed := func(t *testing.T) {
		for _, in := range all {
			in.AwaitWhole(t)
		}
		fw.Consistently(t, fw.FailureTimeout, "no restart", func() error {
			var errs []error
			for _, in := range all {
				errs = append(errs, in.NotRestartedSince(t, before[in]))
			}
			return errors.Join(errs...)
		})
	}

	for _, in := range all {
		in.EraseStatus(t)
	}
	newer := ns.RunOperator(t, "", "--agent-image=127.0.0.1:1/valkeeper:next")
	fw.Step(t, "a newer operator rebuilds an erased status and restarts nothing", undisturbed)
	fw.Step(t, "a Secret whose user was removed by force is released", func(t *testing.T) {
		ns.AwaitFinalizer(t, fw.Secrets, "stranded", false)
	})

	newer.Stop()
	start()
	undisturbed(t)
	for _, in := range all {
		seeded[in].Verify(t)
	}
}

func TestLeaderIsLost(t *testing.T) {
	awaitSuccessor := func(t *testing.T, old string) {
		fw.Eventually(t, "another leader", func() error {
			if holder := fw.LeaseHolder(t); holder == old || holder == "" {
				return fmt.Errorf("the Lease is held by %q", holder)
			}
			return nil
		})
	}

	fw.Step(t, "with its node", func(t *testing.T) {
		leader := fw.AwaitLeader(t)
		for _, pod := range fw.OperatorPods(t) {
			if pod.Name != leader.Name && pod.Spec.NodeName == leader.Spec.NodeName {
				t.Fatalf("both operator pods run on %s", pod.Spec.NodeName)
			}
		}
		fw.PowerOff(t, leader.Spec.NodeName)
		awaitSuccessor(t, leader.Name)
		in := fw.NewInstance(t, fw.OnePod, fmt.Sprintf(`podTemplate: {spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [%s]}]}]}}}}}`, leader.Spec.NodeName))
		fw.Require(t, fw.Equal("the phase", in.Get(t).Status.Phase, v1alpha1.PhaseReady))
	})

	fw.Step(t, "by shutdown, which gives up the Lease", func(t *testing.T) {
		leader, lease := fw.AwaitLeader(t), fw.OperatorLease(t)
		expiry := lease.RenewTime.Add(time.Duration(*lease.LeaseDurationSeconds) * time.Second)
		fw.Require(t, fw.Kube.CoreV1().Pods(fw.OperatorNamespace).Delete(ctx, leader.Name, metav1.DeleteOptions{}))
		awaitSuccessor(t, leader.Name)
		if acquired := fw.OperatorLease(t).AcquireTime.Time; !acquired.Before(expiry) {
			t.Errorf("the successor took over at %s, only after the Lease had run out at %s", acquired, expiry)
		}
		fw.AwaitLeader(t)
	})
}
