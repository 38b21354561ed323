package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// closedWindow opens in twelve hours.
func closedWindow() string {
	return fmt.Sprintf(`maintenanceWindow: {schedule: "0 %d * * *", duration: 1h}`, (time.Now().UTC().Hour()+12)%24)
}

const openWindow = `maintenanceWindow: {schedule: "* * * * *", duration: 2m}`

func TestGuardRails(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, fw.WithStorage, fw.WithTLS, "deletionProtection: true", closedWindow(), "podTemplate: {metadata: {labels: {team: shop, tier: gold}}}")
	ns, seeded := in.NS, in.Seed(t)

	fw.Step(t, "labels change in place", func(t *testing.T) {
		before := in.Incarnations(t)
		in.Change(t, "podTemplate: {metadata: {labels: {team: till, tier: null}, annotations: {note: new}}}")
		for _, pod := range in.Pods(t) {
			fw.Require(t, fw.Equal("its metadata", pod.Labels["team"]+"/"+pod.Labels["tier"]+"/"+pod.Annotations["note"], "till//new"))
		}
		fw.Require(t, in.NotRestartedSince(t, before))
	})
	fw.Step(t, "the window holds rolls but no restart", func(t *testing.T) {
		before := in.Incarnations(t)
		for _, edit := range []string{"config: {databases: 4}", "imagePullPolicy: Never"} {
			in.Edit(t, edit)
			in.AwaitStatus(t, "to hold the roll", func(status v1alpha1.ValkeyStatus) error {
				return errors.Join(fw.Matches("the message", status.Message, "must wait for the maintenance window, which opens at 2"),
					fw.Equal("that it says until when", status.HeldUntil != nil, true))
			})
		}
		fw.Require(t, in.NotRestartedSince(t, before))
		ns.Plugin(t, "restart", in.Name).Succeeds(t, "restarted")
		fw.Require(t, in.ReplacedSince(t, before, "cache-0-0", "cache-0-1"))
		in.AwaitUnready(t, "2 of 2 .*maintenance window")
		policy := func() corev1.PullPolicy { return fw.Must(in.Pod("cache-0-0"))(t).Spec.Containers[0].ImagePullPolicy }
		fw.Require(t, fw.Equal("the pull policy", policy(), corev1.PullIfNotPresent))
		in.Change(t, openWindow)
		fw.Require(t, fw.Equal("the pull policy", policy(), corev1.PullNever))
	})
	fw.Step(t, "kubectl scale", func(t *testing.T) {
		fw.Must(ns.Kubectl("scale", "valkey", in.Name, "--replicas", "0"))(t)
		fw.Require(t, fw.Equal("the number of members", len(in.AwaitReady(t).Members), 1))
		_, err := ns.Kubectl("scale", "valkey", in.Name, "--replicas", "6")
		fw.Require(t, fw.Matches("the refusal", fw.OrError("none", err), "spec.scale.*at most 5"))
	})
	fw.Step(t, "deletion is refused", func(t *testing.T) {
		for _, which := range []string{in.Name, "--all"} {
			_, err := ns.Kubectl("delete", "valkey", which)
			fw.Require(t, fw.Matches("the refusal", fw.OrError("none", err), `kubectl patch valkey cache .*"deletionProtection":false`))
		}
	})
	fw.Step(t, "clients outlive the instance", func(t *testing.T) {
		client := in.Service(t, in.DefaultLogin(t))
		in.Edit(t, "deletionProtection: false")
		fw.DeleteInstance(t, in)
		ns.CreateInstance(t, in.Name, fw.OnePod, fw.WithStorage, fw.WithTLS, "deletionProtection: true").AwaitWhole(t)
		fw.Eventually(t, "the old password and CA to work", func() error { return ns.Client(t).Answers(client, "PING", fw.Pong) })
		seeded.Verify(t)
	})
	fw.Step(t, "its namespace still goes", func(t *testing.T) {
		ns.StartDeletion(t)
		ns.AwaitDeletion(t)
	})
}
