package e2e

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The benchmarks fill the table that TestMain prints, and are meant for -benchtime 1x. A missed target fails nothing. A
// broken guarantee does.

// settle removes the pods of earlier benchmarks, which would compete for the machine. Left alone, they take a grace period.
func settle(b *testing.B) {
	b.Helper()
	fw.Eventually(b, "earlier pods to go", func() error {
		terminating := fw.Must(fw.Kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Terminating"}))(b)
		for _, ns := range terminating.Items {
			fw.Require(b, fw.Kube.CoreV1().Pods(ns.Name).DeleteCollection(ctx, metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}, metav1.ListOptions{}))
			if left := fw.Must(fw.Kube.CoreV1().Pods(ns.Name).List(ctx, metav1.ListOptions{}))(b).Items; len(left) > 0 {
				return fmt.Errorf("%s still has %d", ns.Name, len(left))
			}
		}
		return nil
	})
}

func times(factor float64, floor time.Duration) time.Duration {
	return time.Duration(factor * float64(floor))
}

func BenchmarkForm(b *testing.B) {
	podCount := map[v1alpha1.Arch]int32{v1alpha1.ArchReplica: 2, v1alpha1.ArchFailover: 5, v1alpha1.ArchCluster: 6}
	targets := map[v1alpha1.Arch]float64{v1alpha1.ArchReplica: 2.5, v1alpha1.ArchFailover: 2.5, v1alpha1.ArchCluster: 1.6}
	for _, arch := range fw.Architectures {
		b.Run(string(arch), func(b *testing.B) {
			fw.Repeat(b, func(b *testing.B) {
				floor, ns := bareStart(b, podCount[arch]), fw.NewNamespace(b)
				took := fw.Timed(func() { ns.CreateInstance(b, "cache", fw.ArchSpec(arch)).AwaitReady(b) })
				fw.Record(fw.Measurement{Name: string(arch) + ": apply to Ready", Result: took, Target: times(targets[arch], floor), Floor: floor})
			})
		})
	}
}

func BenchmarkAPIOutage(b *testing.B) {
	for name, how := range map[string][]string{"refused": {"--reject"}, "dropped": nil} {
		b.Run(name, func(b *testing.B) {
			settle(b)
			took := outlastAPIOutage(b, time.Minute, how...)
			fw.Record(fw.Measurement{Name: "operator at work after 60 s of " + name + " connections to the API server", Result: took, Target: 5 * time.Second})
		})
	}
}

func BenchmarkUsers(b *testing.B) {
	settle(b)
	in := fw.NewInstance(b, "arch: cluster")
	in.AwaitWhole(b)
	// The floor is the time that it takes to ask six members.
	floor := fw.Timed(func() { in.AwaitAll(b, in.DefaultLogin(b), "PING", fw.Pong) })

	in.NS.SetPassword(b, "app", "first-password")
	fw.Record(fw.Measurement{Name: "cluster: new user on all members", Target: time.Second, Floor: floor, Result: fw.Timed(func() {
		in.CreateUser(b, "app", "passwordSecrets: [app]")
		in.AwaitAll(b, fw.Login{Username: "app", Password: "first-password"}, "PING", fw.Pong)
	})})
	in.NS.AwaitFinalizer(b, fw.Secrets, "app", true)
	fw.Record(fw.Measurement{Name: "cluster: changed password on all members", Target: time.Second, Floor: floor, Result: fw.Timed(func() {
		in.NS.SetPassword(b, "app", "second-password")
		in.AwaitAll(b, fw.Login{Username: "app", Password: "second-password"}, "PING", fw.Pong)
	})})

	const users = 200
	many := fw.Measurement{Name: fmt.Sprintf("cluster: %d users Ready", users), Target: 10 * time.Second}
	many.Result = fw.Timed(func() {
		many.Floor = fw.Timed(func() {
			for i := range users {
				in.CreateUser(b, fmt.Sprintf("user-%d", i))
			}
		})
		fw.Eventually(b, "all users to be Ready", func() error {
			for _, u := range fw.Must(fw.Valkeeper.ValkeeperV1alpha1().ValkeyUsers(in.NS.Name).List(ctx, metav1.ListOptions{}))(b).Items {
				if err := fw.Equal("the phase of "+u.Name, u.Status.Phase, v1alpha1.UserReady); err != nil {
					return err
				}
			}
			return nil
		})
	})
	fw.Record(many)
}
