package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	fw "valkeeper.dev/valkeeper/e2e/framework"
)

const (
	sharedName = "watch"
	sharedSpec = "{arch: failover, sentinel: {sharedName: " + sharedName + "}}"
)

// sharedStatus returns one field of the ValkeySentinel's status, as text. A list is sorted.
func sharedStatus(t testing.TB, ns *fw.Namespace, field string) string {
	t.Helper()
	object := fw.Must(ns.Get(fw.ValkeySentinels, sharedName))(t).Object
	if list, found, _ := unstructured.NestedStringSlice(object, "status", field); found {
		return strings.Join(slices.Sorted(slices.Values(list)), " ")
	}
	value, _, _ := unstructured.NestedFieldNoCopy(object, "status", field)
	return fmt.Sprint(value)
}

func awaitShared(t testing.TB, ns *fw.Namespace, instances string) {
	t.Helper()
	fw.Eventually(t, "the shared Sentinels to watch "+instances, func() error {
		return errors.Join(
			fw.Equal("the phase", sharedStatus(t, ns, "phase"), "Ready"),
			fw.Equal("the ready members", sharedStatus(t, ns, "readyMembers"), "3"),
			fw.Equal("the list of instances", sharedStatus(t, ns, "instances"), instances))
	})
}

func TestSharedSentinels(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	fw.Require(t, ns.Create(t, fw.ValkeySentinels, sharedName))
	carts, orders := ns.CreateInstance(t, "carts", sharedSpec), ns.CreateInstance(t, "orders", sharedSpec)
	both := []*fw.Instance{carts, orders}

	fw.Step(t, "watch each instance under a name of its own", func(t *testing.T) {
		for _, in := range both {
			in.AwaitExposed(t, fw.ClusterIP)
			fw.Require(t, errors.Join(
				fw.Absent(ns.Get(fw.StatefulSets, in.Name+"-sentinel")),
				fw.Absent(ns.Get(fw.Services, in.Name+"-sentinel")),
				fw.Equal("sentinelHost", string(ns.Secret(t, in.Name+"-connection")["sentinelHost"]), ns.Hostname(in.SentinelService()))))
		}
		awaitShared(t, ns, "carts orders")
		fw.Require(t, fw.Equal("that the groups are the same", carts.ThroughSentinels(t).SentinelGroup == orders.ThroughSentinels(t).SentinelGroup, false))
	})
	fw.Step(t, "fail each over alone", func(t *testing.T) {
		for i, in := range both {
			other := both[1-i]
			primary := other.Primary(t, 0)
			fw.FailPrimary(t, in, fw.ServerKilled)
			in.CheckReach(t, ns.Client(t))
			fw.Require(t, fw.Equal("the primary of "+other.Name, other.Primary(t, 0), primary))
		}
	})
	fw.Step(t, "forget an instance that is deleted", func(t *testing.T) {
		group := orders.ThroughSentinels(t).SentinelGroup
		fw.DeleteInstance(t, orders)
		awaitShared(t, ns, "carts")
		who := fw.Login{Password: carts.ThroughSentinels(t).SentinelPassword}
		for _, pod := range carts.Watchers(carts.Get(t)) {
			fw.Eventually(t, pod+" to forget "+group, func() error {
				return ns.Client(t).Answers(fw.Must(carts.Direct(who, pod, fw.SentinelPort))(t), "SENTINEL GET-MASTER-ADDR-BY-NAME "+group, "^$")
			})
		}
		carts.AwaitWhole(t)
	})
	fw.Step(t, "are deleted only after their last instance", func(t *testing.T) {
		ns.Delete(t, fw.ValkeySentinels, sharedName)
		waits := func() error {
			return errors.Join(fw.Equal("the phase", sharedStatus(t, ns, "phase"), "Deleting"), fw.Matches("the message", sharedStatus(t, ns, "message"), "carts"))
		}
		fw.Eventually(t, "the ValkeySentinel to say for whom it waits", waits)
		fw.Consistently(t, time.Second, "the ValkeySentinel to wait", waits)
		carts.CheckReach(t, ns.Client(t))

		fw.DeleteInstance(t, carts)
		ns.AwaitAbsent(t, fw.ValkeySentinels, sharedName)
		ns.AwaitAbsent(t, fw.StatefulSets, carts.SentinelService())
		ns.AwaitAbsent(t, fw.Services, carts.SentinelService())
	})
}

func TestNamespaceWithSharedSentinelsGoes(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	both := []*fw.Instance{ns.CreateInstance(t, "carts", sharedSpec), ns.CreateInstance(t, "orders", sharedSpec)}
	both[0].AwaitStalled(t, "SentinelMissing", sharedName)

	fw.Require(t, ns.Create(t, fw.ValkeySentinels, sharedName))
	for _, in := range both {
		in.AwaitReady(t)
	}
	awaitShared(t, ns, "carts orders")
	ns.StartDeletion(t)
	ns.AwaitDeletion(t)
}
