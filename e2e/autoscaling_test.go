package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func memoryLimitIs(t *testing.T, in *fw.Instance, want string) error {
	t.Helper()
	var errs []error
	for _, pod := range in.Pods(t) {
		limit := pod.Spec.Containers[0].Resources.Limits[corev1.ResourceMemory]
		errs = append(errs, fw.Equal("the limit of "+pod.Name, limit.String(), want))
	}
	return errors.Join(errs...)
}

func TestAutoscaling(t *testing.T) {
	t.Parallel()
	fw.SkipUnlessVolumesCanGrow(t)
	in := fw.NewInstance(t, fw.MemorySpec("96Mi"), "storage: {size: 100Mi}", "autoscaling: {maxMemory: 128Mi, maxStorage: 1Gi}")
	before, generation := in.Incarnations(t), in.Get(t).Generation
	var bulk fw.Bulk

	fw.Step(t, "grows in place", func(t *testing.T) {
		bulk = in.WriteBulk(t, "first:", 40)
		in.NS.AwaitEvent(t, v1alpha1.EventAutoscaled, `from 96Mi to 128Mi: the fullest shard holds \d+ MiB, has room for 60 MiB`)
		in.NS.AwaitEvent(t, v1alpha1.EventAutoscaled, `volumes from 100Mi to 200Mi`)
		fw.Eventually(t, "the members to grow", func() error { return errors.Join(memoryLimitIs(t, in, "128Mi"), claimsAre(t, in, "200Mi", "")) })
		status := in.AwaitReady(t)
		fw.Require(t, errors.Join(in.NotRestartedSince(t, before), fw.Equal("the generation", in.Get(t).Generation, generation),
			fw.Equal("the granted memory", status.Autoscaling.Memory.String(), "128Mi")))
	})
	fw.Step(t, "warns at the ceiling", func(t *testing.T) {
		in.WriteBulk(t, "second:", 15)
		in.NS.AwaitEvent(t, v1alpha1.EventAutoscalingLimit, "ceiling: raise maxMemory")
	})
	fw.Step(t, "keeps what the data needs when it is switched off", func(t *testing.T) {
		in.Change(t, "autoscaling: null")
		fw.Consistently(t, 3*time.Second, "the limit to stay", func() error { return memoryLimitIs(t, in, "128Mi") })
	})
	in.NS.AwaitEvent(t, v1alpha1.EventAutoscalingLimit, "copy status.autoscaling into the spec")
	fw.Step(t, "and when it is created again", func(t *testing.T) {
		fw.DeleteInstance(t, in)
		in.NS.CreateInstance(t, in.Name, fw.MemorySpec("96Mi"), "storage: {size: 100Mi}")
		bulk.ExpectIn(t, in)
		fw.Require(t, memoryLimitIs(t, in, "128Mi"))
	})
	fw.Step(t, "gives the rest back", func(t *testing.T) {
		fw.Require(t, in.Answers(t, in.DefaultLogin(t), in.Primary(t, 0), "FLUSHALL", fw.OK))
		fw.Eventually(t, "the spec's size", func() error { return memoryLimitIs(t, in, "96Mi") })
		in.AwaitReady(t)
		fw.Require(t, claimsAre(t, in, "200Mi", ""))
	})
}

func TestAutoscalingLeavesAFullCacheAlone(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, fw.OnePod, fw.MemorySpec("64Mi"), "config: {maxmemory-policy: allkeys-lru}", "autoscaling: {maxMemory: 1Gi}")
	in.WriteBulk(t, "cached:", 60)
	fw.Require(t, fw.Equal("that it has evicted", in.InfoNumber(t, in.Primary(t, 0), "evicted_keys") > 0, true))
	fw.Consistently(t, 5*time.Second, "no growth", func() error { return in.NS.HasNoEvent(t, v1alpha1.EventAutoscaled) })
	in.Edit(t, "config: {maxmemory-policy: volatile-lru}")
	in.NS.AwaitEvent(t, v1alpha1.EventAutoscaled, "from 64Mi to 128Mi")
}

// It runs alone, since no namespace can be deleted while an API has no server.
func TestHorizontalPodAutoscaler(t *testing.T) {
	in := fw.NewInstance(t, "arch: cluster", fw.OnePod, "scale: 3")
	seeded, server := in.Seed(t), in.NS.Client(t)
	setLoad := func(value int) { fw.Require(t, server.Order(wire.PathMetricSet, value)) }
	setLoad(300)
	fw.Must(in.NS.Kubectl("label", "pod", server.Pod, "serves=metrics"))(t)
	manifest := fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: metrics, namespace: %[1]s}
spec: {selector: {serves: metrics}, ports: [{port: 443, targetPort: %[2]d}]}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.external.metrics.k8s.io}
spec:
  {group: external.metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100,
   insecureSkipTLSVerify: true, service: {name: metrics, namespace: %[1]s}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: cache, namespace: %[1]s}
spec:
  scaleTargetRef: {apiVersion: valkeeper.dev/v1alpha1, kind: Valkey, name: cache}
  minReplicas: 3
  maxReplicas: 6
  behavior: {scaleDown: {stabilizationWindowSeconds: 0}}
  metrics: [{type: External, external: {metric: {name: load}, target: {type: AverageValue, averageValue: "100"}}}]
`, in.NS.Name, wire.MetricsPort)
	t.Cleanup(func() { fw.Must(fw.KubectlWithInput(manifest, "delete", "--ignore-not-found", "--filename", "-"))(t) })
	fw.Must(fw.KubectlWithInput(manifest, "create", "--filename", "-"))(t)

	for _, shards := range []int{5, 3} {
		in.UnderLedger(t, fw.KeepsAcknowledged, func() {
			setLoad(100 * shards)
			status := in.AwaitStatus(t, "to be scaled", func(status v1alpha1.ValkeyStatus) error {
				return errors.Join(fw.IsReady(status), fw.Equal("status.scale", int(status.Scale), shards))
			})
			selected := fw.Must(in.NS.Kubectl("get", "pods", "--output", "name", "--selector", status.Selector))(t)
			fw.Require(t, fw.Equal("the number of pods that the autoscaler counts", len(strings.Fields(selected)), shards))
		})
		checkShards(t, in, shards)
	}
	seeded.Verify(t)
}

func TestAutoscalingIntoAQuota(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	in := ns.CreateInstance(t, "cache", fw.OnePod, fw.WithStorage, fw.MemorySpec("96Mi"), "autoscaling: {maxMemory: 1Gi}")
	in.AwaitWhole(t)
	ns.Client(t) // It has no limits, so the quota would refuse it.
	fw.Must(ns.Kubectl("create", "quota", "memory", "--hard", "limits.memory=150Mi"))(t)
	before := in.Incarnations(t)
	in.WriteBulk(t, "bulk:", 40)
	ns.AwaitEvent(t, v1alpha1.EventAutoscalingLimit, "does not give the members 192Mi")
	in.AwaitWhole(t)
	fw.Require(t, errors.Join(in.NotRestartedSince(t, before), memoryLimitIs(t, in, "96Mi")))
}
