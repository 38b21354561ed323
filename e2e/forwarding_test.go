package e2e

import (
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestHandoverFailsNoRequest(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string][]string{
		"replica":           {"arch: replica"},
		"failover with TLS": {"arch: failover", "tls: {requireClientCert: true}"},
		"failover of three": {"arch: failover", "replicasPerShard: 2"},
		"Valkey 8 with TLS": {"arch: failover", fw.WithTLS, "image: " + fw.Image("8.0.1")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fw.NewInstance(t, spec...)
			for _, handOver := range []func(){
				func() { in.Promote(t, in.Replica(t, 0)) },
				func() { fw.PodDeleted.Inject(t, in, in.Primary(t, 0)) },
			} {
				in.UnderLedger(t, fw.OnlyReconnects, handOver)
			}
			service := fw.Must(fw.Kube.CoreV1().Services(in.NS.Name).Get(ctx, in.Name, metav1.GetOptions{}))(t)
			fw.Require(t, fw.Equal("the role that the Service selects", service.Spec.Selector[v1alpha1.LabelRole], string(v1alpha1.RolePrimary)))
		})
	}
}

// No label moves, so every write after the failover goes through the old primary's pod.
func TestServiceFollowsAFailoverWithoutTheOperator(t *testing.T) {
	for name, spec := range map[string]string{"plain": "replicasPerShard: 1", "TLS": fw.WithTLS} {
		t.Run(name, func(t *testing.T) {
			in := fw.NewInstance(t, "arch: failover", spec)
			seeded, first, second := in.Seed(t), in.Primary(t, 0), in.Replica(t, 0)
			writer, admin := in.StartLedger(t, fw.KeepsReplicated), in.Admin(t)
			start := fw.StopOperator(t)

			fw.ServerKilled.Inject(t, in, first)
			writer.AwaitWrites(t)
			// A Sentinel that reached the successor at the old address would make it a replica of itself after eight seconds.
			fw.Consistently(t, 12*time.Second, "the successor to stay", func() error { return in.Answers(t, admin, second, "ROLE", fw.AsPrimary) })
			writer.AwaitWrites(t)

			// Its next agent has to forward too, though the volume's record says by now that it is a replica.
			fw.ServerKilled.Inject(t, in, first)
			writer.AwaitWrites(t)
			fw.Eventually(t, "the Sentinels to have met "+first, func() error {
				via := in.ThroughSentinels(t)
				var errs []error
				for _, pod := range in.Watchers(in.Get(t)) {
					sentinel := fw.Must(in.Direct(fw.Login{Password: via.SentinelPassword}, pod, fw.SentinelPort))(t)
					errs = append(errs, in.NS.Client(t).Answers(sentinel, "SENTINEL REPLICAS "+via.SentinelGroup, "flags slave .*master-link-status ok"))
				}
				return errors.Join(errs...)
			})

			// The Sentinels can promote the member whose agent forwards.
			fw.ServerKilled.Inject(t, in, second)
			fw.Eventually(t, first+" to lead again", func() error { return in.Answers(t, admin, first, "ROLE", fw.AsPrimary) })
			writer.AwaitWrites(t)
			start()
			in.AwaitWhole(t)
			writer.Verify(t)
			seeded.Verify(t)
		})
	}
}
