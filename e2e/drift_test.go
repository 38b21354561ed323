package e2e

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestDriftIsPutRight(t *testing.T) {
	t.Parallel()
	in := newInstance(t)
	ns, data, who, before := in.ns, in.seed(t), in.defaultLogin(t), in.incarnations(t)

	children := []struct {
		kind kind
		name string
	}{
		{services, "cache"},
		{services, in.replica(t, 0)},
		{services, in.primary(t, 0)},
		{secrets, "cache-connection"},
		{secrets, "cache-config"},
		{configMaps, "cache-state"},
		{budgets, "cache-0"},
	}
	for _, child := range children {
		step(t, "deleted "+child.kind.name+" "+child.name, func(t *testing.T) {
			ns.awaitReplacement(t, child.kind, child.name, func() { ns.delete(t, child.kind, child.name) })
			in.awaitWhole(t)
		})
	}

	step(t, "edited Service", func(t *testing.T) {
		require(t, ns.patch(t, services, "cache", "{metadata: {annotations: {theirs: kept}}, spec: {selector: {stray: label}}}"))
		eventually(t, "the selector to be restored", func() error {
			service := must(kube.CoreV1().Services(ns.name).Get(ctx, "cache", metav1.GetOptions{}))(t)
			return equal("the stray label", service.Spec.Selector["stray"], "")
		})
		require(t, ns.hasAnnotation(services, "cache", "theirs", true))
	})
	step(t, "entries added to our lists", func(t *testing.T) {
		add := func(kind, name, path, value string) {
			must(kubectl("patch", kind, name, "--namespace", ns.name, "--type", "json", "--patch", `[{"op": "add", "path": "`+path+`", "value": `+value+`}]`))(t)
		}
		add("service", "cache", "/spec/ports/-", `{"name": "stray", "port": 7379}`)
		add("statefulset", "cache-0", "/spec/template/spec/containers/0/env/-", `{"name": "STRAY", "value": "1"}`)
		add("statefulset", "cache-0", "/spec/template/spec/tolerations", `[{"key": "stray", "operator": "Exists"}]`)
		ns.awaitEvent(t, v1alpha1.EventDriftReverted, "spec.ports of Service cache,")
		ns.awaitEvent(t, v1alpha1.EventDriftReverted, "containers.env.* of StatefulSet cache-0,")
		eventually(t, "the entries to go", func() error {
			specs := must(kubectl("get", "service/cache", "statefulset/cache-0", "--namespace", ns.name, "--output", "jsonpath={.items[*].spec}"))(t)
			return equal("that a stray entry is left", strings.Contains(strings.ToLower(specs), "stray"), false)
		})
	})
	step(t, "edited Secret", func(t *testing.T) {
		require(t, ns.patch(t, secrets, "cache-connection", "stringData: {password: edited}"))
		ns.awaitPasswordIn(t, "cache-connection", who.password)
	})
	step(t, "edited role label", func(t *testing.T) {
		replica := in.replica(t, 0)
		require(t, ns.patch(t, pods, replica, "metadata: {labels: {"+v1alpha1.LabelRole+": primary}}"))
		in.awaitWhole(t)
	})
	step(t, "edited StatefulSet", func(t *testing.T) {
		require(t, ns.editSpec(t, statefulSets, "cache-0", "replicas: 3"))
		eventually(t, "the count to be restored", func() error {
			set := must(kube.AppsV1().StatefulSets(ns.name).Get(ctx, "cache-0", metav1.GetOptions{}))(t)
			return equal("the number of replicas", *set.Spec.Replicas, 2)
		})
	})
	step(t, "state of a newer release", func(t *testing.T) {
		app := in.createUser(t, "app")
		revoked := app.awaitReady(t)
		require(t, ns.patch(t, configMaps, "cache-state", `data: {state.json: '{"format": 99}'}`))
		in.awaitStalled(t, v1alpha1.ReasonRefused, "needs a newer Valkeeper")
		app.remove(t)
		ns.awaitEvent(t, v1alpha1.EventAccountLeft, "account app ")
		ns.delete(t, configMaps, "cache-state")
		in.awaitAll(t, revoked, "PING", wrongPassword)
		in.awaitWhole(t)
	})
	step(t, "deleted StatefulSet", func(t *testing.T) {
		ns.awaitReplacement(t, statefulSets, "cache-0", func() {
			orphan := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}
			require(t, ns.objects(statefulSets).Delete(ctx, "cache-0", orphan))
		})
	})

	in.awaitWhole(t)
	data.verify(t)
	require(t, in.notRestartedSince(t, before, "cache-0-0", "cache-0-1"))
}
