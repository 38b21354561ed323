package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	sharedName = "watch"
	sharedSpec = "{arch: failover, sentinel: {sharedName: " + sharedName + "}}"
)

// sharedStatus returns one field of the ValkeySentinel's status, as text. A list is sorted.
func (ns *namespace) sharedStatus(t testing.TB, field string) string {
	t.Helper()
	object := must(ns.get(valkeySentinels, sharedName))(t).Object
	if list, found, _ := unstructured.NestedStringSlice(object, "status", field); found {
		return strings.Join(slices.Sorted(slices.Values(list)), " ")
	}
	value, _, _ := unstructured.NestedFieldNoCopy(object, "status", field)
	return fmt.Sprint(value)
}

func (ns *namespace) awaitShared(t testing.TB, instances string) {
	t.Helper()
	eventually(t, "the shared Sentinels to watch "+instances, func() error {
		return errors.Join(
			equal("the phase", ns.sharedStatus(t, "phase"), "Ready"),
			equal("the ready members", ns.sharedStatus(t, "readyMembers"), "3"),
			equal("the list of instances", ns.sharedStatus(t, "instances"), instances))
	})
}

func TestSharedSentinels(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	require(t, ns.create(t, valkeySentinels, sharedName))
	carts, orders := ns.createInstance(t, "carts", sharedSpec), ns.createInstance(t, "orders", sharedSpec)
	both := []*instance{carts, orders}

	step(t, "watch each instance under a name of its own", func(t *testing.T) {
		for _, in := range both {
			in.awaitExposed(t, clusterIP)
			require(t, errors.Join(
				absent(ns.get(statefulSets, in.name+"-sentinel")),
				absent(ns.get(services, in.name+"-sentinel")),
				equal("sentinelHost", string(ns.secret(t, in.name+"-connection")["sentinelHost"]), ns.hostname(in.sentinelService()))))
		}
		ns.awaitShared(t, "carts orders")
		require(t, equal("that the groups are the same", carts.throughSentinels(t).SentinelGroup == orders.throughSentinels(t).SentinelGroup, false))
	})
	step(t, "fail each over alone", func(t *testing.T) {
		for i, in := range both {
			other := both[1-i]
			primary := other.primary(t, 0)
			failPrimary(t, in, serverKilled)
			in.checkReach(t, ns.client(t))
			require(t, equal("the primary of "+other.name, other.primary(t, 0), primary))
		}
	})
	step(t, "forget an instance that is deleted", func(t *testing.T) {
		group := orders.throughSentinels(t).SentinelGroup
		deleteInstance(t, orders)
		ns.awaitShared(t, "carts")
		who := login{password: carts.throughSentinels(t).SentinelPassword}
		for _, pod := range carts.watchers(carts.get(t)) {
			eventually(t, pod+" to forget "+group, func() error {
				return ns.client(t).answers(must(carts.direct(who, pod, sentinelPort))(t), "SENTINEL GET-MASTER-ADDR-BY-NAME "+group, "^$")
			})
		}
		carts.awaitWhole(t)
	})
	step(t, "are deleted only after their last instance", func(t *testing.T) {
		ns.delete(t, valkeySentinels, sharedName)
		waits := func() error {
			return errors.Join(equal("the phase", ns.sharedStatus(t, "phase"), "Deleting"), matches("the message", ns.sharedStatus(t, "message"), "carts"))
		}
		eventually(t, "the ValkeySentinel to say for whom it waits", waits)
		consistently(t, time.Second, "the ValkeySentinel to wait", waits)
		carts.checkReach(t, ns.client(t))

		deleteInstance(t, carts)
		ns.awaitAbsent(t, valkeySentinels, sharedName)
		ns.awaitAbsent(t, statefulSets, carts.sentinelService())
		ns.awaitAbsent(t, services, carts.sentinelService())
	})
}

func TestNamespaceWithSharedSentinelsGoes(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	both := []*instance{ns.createInstance(t, "carts", sharedSpec), ns.createInstance(t, "orders", sharedSpec)}
	both[0].awaitStalled(t, "SentinelMissing", sharedName)

	require(t, ns.create(t, valkeySentinels, sharedName))
	for _, in := range both {
		in.awaitReady(t)
	}
	ns.awaitShared(t, "carts orders")
	ns.startDeletion(t)
	ns.awaitDeletion(t)
}
