package e2e

import (
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/render"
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
			fw.Eventually(t, "the plugin to reach the pod's own server", func() error {
				return fw.Matches("its role", in.NS.Plugin(t, "cli", in.Name, "--admin", "--pod", first, "--", "ROLE").Stdout, "^slave")
			})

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

func refusePodUpdates(t *testing.T, in *fw.Instance) (release func()) {
	t.Helper()
	const refusal = "a test holds the labels"
	release = in.NS.Enforce(t, "operations: [UPDATE], resources: [pods]", "false", refusal)
	fw.Eventually(t, "the policy to take effect", func() error {
		out, err := in.NS.Kubectl("label", "pod", in.Replica(t, 0), v1alpha1.LabelRole+"=primary", "--overwrite", "--dry-run=server")
		return fw.Matches("a dry run", fw.OrError(out, err), refusal)
	})
	return release
}

// The selector would otherwise go back and forth between the new primary's name and the old one's label.
func TestServiceIsLeftAloneWhileNoLabelCanMove(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, "arch: failover")
	first, second, admin := in.Primary(t, 0), in.Replica(t, 0), in.Admin(t)
	version := func() string { return fw.Must(in.NS.Service(in.Name))(t).ResourceVersion }
	before := version()
	release := refusePodUpdates(t, in)

	writer := in.StartLedger(t, fw.KeepsReplicated)
	fw.ServerKilled.Inject(t, in, first)
	fw.Eventually(t, second+" to lead", func() error { return in.Answers(t, admin, second, "ROLE", fw.AsPrimary) })
	fw.Consistently(t, 5*time.Second, "the Service to stay", func() error { return fw.Equal("its version", version(), before) })
	writer.AwaitWrites(t)
	release()
	in.AwaitWhole(t)
	writer.Verify(t)
}

// An operator that dies in a failover leaves the Service selecting one pod by name.
func TestServiceThatNamesAPodLeavesOutItsReplacement(t *testing.T) {
	in := fw.NewInstance(t, "arch: failover", fw.WithStorage)
	seeded, first, second, admin := in.Seed(t), in.Primary(t, 0), in.Replica(t, 0), in.Admin(t)
	start := fw.StopOperator(t)
	service := fw.Must(in.NS.Service(in.Name))(t)
	service.Spec.Selector = render.Instance{Name: in.Name}.SelectorOf(first)
	fw.Must(fw.Kube.CoreV1().Services(in.NS.Name).Update(ctx, service, metav1.UpdateOptions{}))(t)
	selects := func(count int) error {
		options := metav1.ListOptions{LabelSelector: labels.Set(service.Spec.Selector).String()}
		return fw.Equal("the number of pods selected", len(fw.Must(fw.Kube.CoreV1().Pods(in.NS.Name).List(ctx, options))(t).Items), count)
	}
	fw.Require(t, selects(1))

	in.DeletePods(t, fw.Gracefully, first)
	fw.Eventually(t, second+" to lead", func() error { return in.Answers(t, admin, second, "ROLE", fw.AsPrimary) })
	fw.Require(t, selects(0))
	start()
	in.AwaitWhole(t)
	seeded.Verify(t)
}
