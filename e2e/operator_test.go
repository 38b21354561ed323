package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestOperatorIsStopped(t *testing.T) {
	ns := newNamespace(t)
	// With no operator its lease rests on one replica, and must outlast the load of two others failing over.
	const lease = 8 * time.Second
	replica := ns.createInstance(t, "replica", withStorage, "failureTimeout: "+lease.String())
	failover := ns.createInstance(t, "failover", "arch: failover", withStorage)
	cluster := ns.createInstance(t, "cluster", "arch: cluster", withStorage)
	all := []*instance{replica, failover, cluster}

	seeded, logins := map[*instance]dataset{}, map[*instance]login{}
	for _, in := range all {
		seeded[in], logins[in] = in.seed(t), in.createUser(t, in.name+"-app").awaitReady(t)
	}
	ns.setPassword(t, "stranded", "stranded-password")
	replica.createUser(t, "stranded", "passwordSecrets: [stranded]")
	ns.awaitFinalizer(t, secrets, "stranded", true)
	writers := map[*instance]*ledger{
		replica:  replica.startLedger(t, neverFails),
		cluster:  cluster.startLedger(t, keepsReplicated),
		failover: ns.client(t).newLedger(failover.throughSentinels(t), keepsReplicated).start(t).awaitWrites(t),
	}
	start, vouchEnds := stopOperator(t), time.Now().Add(lease)

	for _, in := range []*instance{failover, cluster} {
		step(t, in.name+" fails over and rejoins", func(t *testing.T) {
			first, second := in.primary(t, 0), in.replica(t, 0)
			rejoins := func(pod string) {
				writers[in].awaitWrites(t)
				require(t, matches("the first answer to a declared user", in.firstAnswer(t, logins[in], pod), pong))
				eventually(t, pod+" to rejoin", func() error { return in.answers(t, in.defaultLogin(t), pod, "ROLE", asReplica) })
			}
			serverKilled.inject(t, in, first)
			rejoins(first)
			podDeleted.inject(t, in, second)
			rejoins(second)
			writers[in].verify(t)
		})
	}
	step(t, "replica goes on serving", func(t *testing.T) {
		time.Sleep(time.Until(vouchEnds))
		writers[replica].awaitWrites(t)
		writers[replica].verify(t)
	})

	require(t, ns.patch(t, valkeyUsers, "stranded", "metadata: {finalizers: null}"))
	user{ns, "stranded"}.remove(t)
	before := map[*instance]incarnations{}
	for _, in := range all {
		before[in] = in.incarnations(t)
	}
	undisturbed := func(t *testing.T) {
		for _, in := range all {
			in.awaitWhole(t)
		}
		consistently(t, failureTimeout, "no restart", func() error {
			var errs []error
			for _, in := range all {
				errs = append(errs, in.notRestartedSince(t, before[in]))
			}
			return errors.Join(errs...)
		})
	}

	for _, in := range all {
		in.eraseStatus(t)
	}
	newer := ns.runOperator(t, "", "--agent-image=127.0.0.1:1/valkeeper:next")
	step(t, "a newer operator rebuilds an erased status and restarts nothing", undisturbed)
	step(t, "a Secret whose user was removed by force is released", func(t *testing.T) {
		ns.awaitFinalizer(t, secrets, "stranded", false)
	})

	newer.stop()
	start()
	undisturbed(t)
	for _, in := range all {
		seeded[in].verify(t)
	}
}

func TestLeaderIsLost(t *testing.T) {
	awaitSuccessor := func(t *testing.T, old string) {
		eventually(t, "another leader", func() error {
			if holder := leaseHolder(t); holder == old || holder == "" {
				return fmt.Errorf("the Lease is held by %q", holder)
			}
			return nil
		})
	}

	step(t, "with its node", func(t *testing.T) {
		leader := awaitLeader(t)
		for _, pod := range operatorPods(t) {
			if pod.Name != leader.Name && pod.Spec.NodeName == leader.Spec.NodeName {
				t.Fatalf("both operator pods run on %s", pod.Spec.NodeName)
			}
		}
		powerOff(t, leader.Spec.NodeName)
		awaitSuccessor(t, leader.Name)
		in := newInstance(t, onePod, fmt.Sprintf(`podTemplate: {spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [%s]}]}]}}}}}`, leader.Spec.NodeName))
		require(t, equal("the phase", in.get(t).Status.Phase, v1alpha1.PhaseReady))
	})

	step(t, "by shutdown, which gives up the Lease", func(t *testing.T) {
		leader, lease := awaitLeader(t), operatorLease(t)
		expiry := lease.RenewTime.Add(time.Duration(*lease.LeaseDurationSeconds) * time.Second)
		require(t, kube.CoreV1().Pods(operatorNamespace).Delete(ctx, leader.Name, metav1.DeleteOptions{}))
		awaitSuccessor(t, leader.Name)
		if acquired := operatorLease(t).AcquireTime.Time; !acquired.Before(expiry) {
			t.Errorf("the successor took over at %s, only after the Lease had run out at %s", acquired, expiry)
		}
		awaitLeader(t)
	})
}
