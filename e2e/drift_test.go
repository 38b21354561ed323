package e2e

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestDriftIsPutRight(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t)
	ns, data, who, before := in.NS, in.Seed(t), in.DefaultLogin(t), in.Incarnations(t)

	children := []struct {
		kind fw.Kind
		name string
	}{
		{fw.Services, "cache"},
		{fw.Services, in.Replica(t, 0)},
		{fw.Services, in.Primary(t, 0)},
		{fw.Secrets, "cache-connection"},
		{fw.Secrets, "cache-config"},
		{fw.ConfigMaps, "cache-state"},
		{fw.Budgets, "cache-0"},
	}
	for _, child := range children {
		fw.Step(t, "deleted "+child.kind.Name+" "+child.name, func(t *testing.T) {
			ns.AwaitReplacement(t, child.kind, child.name, func() { ns.Delete(t, child.kind, child.name) })
			in.AwaitWhole(t)
		})
	}

	fw.Step(t, "edited Service", func(t *testing.T) {
		fw.Require(t, ns.Patch(t, fw.Services, "cache", "{metadata: {annotations: {theirs: kept}}, spec: {selector: {stray: label}}}"))
		fw.Eventually(t, "the selector to be restored", func() error {
			service := fw.Must(fw.Kube.CoreV1().Services(ns.Name).Get(ctx, "cache", metav1.GetOptions{}))(t)
			return fw.Equal("the stray label", service.Spec.Selector["stray"], "")
		})
		fw.Require(t, ns.HasAnnotation(fw.Services, "cache", "theirs", true))
	})
	fw.Step(t, "entries added to our lists", func(t *testing.T) {
		add := func(kind, name, path, value string) {
			fw.Must(fw.Kubectl("patch", kind, name, "--namespace", ns.Name, "--type", "json", "--patch", `[{"op": "add", "path": "`+path+`", "value": `+value+`}]`))(t)
		}
		add("service", "cache", "/spec/ports/-", `{"name": "stray", "port": 7379}`)
		add("statefulset", "cache-0", "/spec/template/spec/containers/0/env/-", `{"name": "STRAY", "value": "1"}`)
		add("statefulset", "cache-0", "/spec/template/spec/tolerations", `[{"key": "stray", "operator": "Exists"}]`)
		ns.AwaitEvent(t, v1alpha1.EventDriftReverted, "spec.ports of Service cache,")
		ns.AwaitEvent(t, v1alpha1.EventDriftReverted, "containers.env.* of StatefulSet cache-0,")
		fw.Eventually(t, "the entries to go", func() error {
			specs := fw.Must(fw.Kubectl("get", "service/cache", "statefulset/cache-0", "--namespace", ns.Name, "--output", "jsonpath={.items[*].spec}"))(t)
			return fw.Equal("that a stray entry is left", strings.Contains(strings.ToLower(specs), "stray"), false)
		})
	})
	fw.Step(t, "edited Secret", func(t *testing.T) {
		fw.Require(t, ns.Patch(t, fw.Secrets, "cache-connection", "stringData: {password: edited}"))
		ns.AwaitPasswordIn(t, "cache-connection", who.Password)
	})
	fw.Step(t, "edited role label", func(t *testing.T) {
		replica := in.Replica(t, 0)
		fw.Require(t, ns.Patch(t, fw.Pods, replica, "metadata: {labels: {"+v1alpha1.LabelRole+": primary}}"))
		in.AwaitWhole(t)
	})
	fw.Step(t, "edited StatefulSet", func(t *testing.T) {
		fw.Require(t, ns.EditSpec(t, fw.StatefulSets, "cache-0", "replicas: 3"))
		fw.Eventually(t, "the count to be restored", func() error {
			set := fw.Must(fw.Kube.AppsV1().StatefulSets(ns.Name).Get(ctx, "cache-0", metav1.GetOptions{}))(t)
			return fw.Equal("the number of replicas", *set.Spec.Replicas, 2)
		})
	})
	fw.Step(t, "state of a newer release", func(t *testing.T) {
		app := in.CreateUser(t, "app")
		revoked := app.AwaitReady(t)
		fw.Require(t, ns.Patch(t, fw.ConfigMaps, "cache-state", `data: {state.json: '{"format": 99}'}`))
		in.AwaitStalled(t, v1alpha1.ReasonRefused, "needs a newer Valkeeper")
		app.Remove(t)
		ns.AwaitEvent(t, v1alpha1.EventAccountLeft, "account app ")
		ns.Delete(t, fw.ConfigMaps, "cache-state")
		in.AwaitAll(t, revoked, "PING", fw.WrongPassword)
		in.AwaitWhole(t)
	})
	fw.Step(t, "deleted StatefulSet", func(t *testing.T) {
		ns.AwaitReplacement(t, fw.StatefulSets, "cache-0", func() {
			orphan := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}
			fw.Require(t, ns.Objects(fw.StatefulSets).Delete(ctx, "cache-0", orphan))
		})
	})

	in.AwaitWhole(t)
	data.Verify(t)
	fw.Require(t, in.NotRestartedSince(t, before, "cache-0-0", "cache-0-1"))
}
