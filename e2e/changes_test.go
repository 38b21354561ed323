package e2e

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func memorySpec(limit string) string {
	return fmt.Sprintf("resources: {requests: {memory: 64Mi}, limits: {memory: %s}}", limit)
}

func restartSpec() string { return fmt.Sprintf("restartedAt: %q", time.Now().Format(time.RFC3339Nano)) }

func TestLiveChanges(t *testing.T) {
	t.Parallel()
	forArchs(t, sampled(v1alpha1.ArchFailover, v1alpha1.ArchCluster), func(t *testing.T, arch v1alpha1.Arch) {
		in := newInstance(t, archSpec(arch), memorySpec("256Mi"))
		seeded, admin, original := in.seed(t), in.admin(t), in.incarnations(t)

		step(t, "labels and annotations", func(t *testing.T) {
			require(t, in.ns.patch(t, valkeys, in.name, "metadata: {labels: {team: shop}, annotations: {note: hello}}"))
			// An edit to the spec shows when the operator has seen this one too.
			in.change(t, "failureTimeout: "+failureTimeout.String())
			require(t, in.notRestartedSince(t, original))
			for _, k := range []kind{statefulSets, pods, services, secrets} {
				for _, object := range in.ns.list(t, k) {
					require(t, equal("the copied metadata of "+object.GetName(), object.GetLabels()["team"]+object.GetAnnotations()["note"], ""))
				}
			}
		})
		step(t, "a live option", func(t *testing.T) {
			in.underLedger(t, neverFails, func() {
				in.change(t, "config: {hz: 20}")
				require(t, in.hasOption(t, admin, "hz", "20"))
				in.change(t, "config: {hz: null}")
				require(t, in.hasOption(t, admin, "hz", "10"))
			})
			require(t, in.notRestartedSince(t, original))
		})
		step(t, "the memory limit", func(t *testing.T) {
			in.underLedger(t, neverFails, func() {
				for _, limit := range []string{"512Mi", "192Mi"} {
					in.change(t, memorySpec(limit))
					checkMemory(t, in, limit)
				}
			})
			require(t, in.notRestartedSince(t, original))
		})
		step(t, "CPU", func(t *testing.T) {
			in.change(t, "resources: {requests: {cpu: 2m}, limits: {cpu: 1500m}}")
			for _, name := range in.memberNames(t) {
				require(t, equal("the CPU limit of "+name, actualLimits(t, in, name).Cpu().String(), "1500m"))
			}
			require(t, in.notRestartedSince(t, original))
		})
		step(t, "a roll", func(t *testing.T) {
			members := in.memberNames(t)
			in.underLedger(t, keepsAcknowledged, func() { in.change(t, restartSpec()) })
			require(t, in.replacedSince(t, original, members...))

			rolled := in.incarnations(t)
			in.change(t, "restartedAt: null")
			require(t, in.notRestartedSince(t, rolled))
		})
		step(t, "fewer replicas and more", func(t *testing.T) {
			fewest, most := 0, 1
			if arch == v1alpha1.ArchFailover {
				fewest, most = 1, 2
			}
			in.underLedger(t, keepsAcknowledged, func() {
				scaleReplicas(t, in, most)
				// The pod that has to go is the primary.
				in.promote(t, fmt.Sprintf("cache-0-%d", most))
				scaleReplicas(t, in, fewest)
				scaleReplicas(t, in, most)
			})
			require(t, in.allAnswer(t, admin, "PING", pong))
		})
		seeded.verify(t)
	})
}

func (in *instance) memberNames(t testing.TB) []string {
	t.Helper()
	var names []string
	for _, member := range in.get(t).Status.Members {
		names = append(names, member.Pod)
	}
	return names
}

// actualLimits returns those that the kubelet says a server runs under.
func actualLimits(t testing.TB, in *instance, pod string) *corev1.ResourceList {
	t.Helper()
	for _, container := range must(in.pod(pod))(t).Status.ContainerStatuses {
		if container.Name == serverContainer && container.Resources != nil {
			return &container.Resources.Limits
		}
	}
	return &corev1.ResourceList{}
}

// checkMemory shows that each server runs under the limit, with a maxmemory that leaves headroom.
func checkMemory(t testing.TB, in *instance, limit string) {
	t.Helper()
	for _, name := range in.memberNames(t) {
		actual := actualLimits(t, in, name)
		require(t, equal("the memory limit of "+name, actual.Memory().String(), limit))
		if maxmemory, bytes := in.infoNumber(t, name, "maxmemory"), actual.Memory().Value(); maxmemory < bytes*2/5 || maxmemory >= bytes {
			t.Fatalf("%s has a maxmemory of %d under a limit of %d", name, maxmemory, bytes)
		}
	}
}

func scaleReplicas(t testing.TB, in *instance, replicas int) {
	t.Helper()
	in.change(t, fmt.Sprintf("replicasPerShard: %d", replicas))
	_, have := in.shard(t, 0)
	require(t, equal("the number of replicas", len(have), replicas))
	beyond := fmt.Sprintf("%s-0-%d", in.name, replicas+1)
	in.ns.awaitAbsent(t, pods, beyond)
	in.ns.awaitAbsent(t, services, beyond)
}

func TestOnlyMemberKeepsItsDataThroughRolls(t *testing.T) {
	t.Parallel()
	in := newInstance(t, onePod)
	seeded, admin := in.seed(t), in.admin(t)
	roll := func(t *testing.T, spec string) {
		before := in.incarnations(t)
		in.underLedger(t, keepsAcknowledged, func() { in.change(t, spec) })
		require(t, in.replacedSince(t, before, "cache-0-0"))
		in.ns.awaitAbsent(t, pods, "cache-0-1")
		seeded.verify(t)
	}

	step(t, "an option that needs a restart", func(t *testing.T) {
		roll(t, "config: {databases: 4}")
		require(t, in.hasOption(t, admin, "databases", "4"))
	})
	step(t, "its removal, with another QoS class", func(t *testing.T) {
		roll(t, "{config: null, resources: {requests: {cpu: 500m, memory: 128Mi}, limits: {cpu: 500m, memory: 128Mi}}}")
		require(t, in.hasOption(t, admin, "databases", "16"))
		checkMemory(t, in, "128Mi")
	})
}

func TestArchitectureConverts(t *testing.T) {
	t.Parallel()
	in := newInstance(t)
	seeded := in.seed(t)

	step(t, "to failover", func(t *testing.T) {
		in.underLedger(t, keepsAcknowledged, func() { in.change(t, "arch: failover") })
		require(t, in.ns.client(t).answers(in.throughSentinels(t), "SET a 1", okay))
	})
	step(t, "more Sentinels and fewer", func(t *testing.T) {
		in.underLedger(t, neverFails, func() {
			in.change(t, "sentinel: {replicas: 5}")
			in.awaitWhole(t)
			in.change(t, "sentinel: null")
			in.ns.awaitAbsent(t, pods, "cache-sentinel-3")
			in.ns.awaitAbsent(t, services, "cache-sentinel-3")
		})
		failPrimary(t, in, serverKilled)
	})
	step(t, "to replica", func(t *testing.T) {
		in.underLedger(t, keepsAcknowledged, func() { in.change(t, "arch: replica") })
		for _, k := range []kind{statefulSets, services, budgets} {
			in.ns.awaitAbsent(t, k, "cache-sentinel")
		}
		require(t, equal("sentinelHost", string(in.ns.secret(t, "cache-connection")["sentinelHost"]), ""))
		failPrimary(t, in, serverKilled)
	})
	step(t, "budgets can be turned off", func(t *testing.T) {
		must(in.ns.get(budgets, "cache-0"))(t)
		in.change(t, "disruptionBudget: {enabled: false}")
		in.ns.awaitAbsent(t, budgets, "cache-0")
	})
	seeded.verify(t)
}

func TestBadSpecHurtsNothing(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "arch: cluster")
	seeded := in.seed(t)

	tests := []struct {
		name, spec, revert string
		reason, message    string
		// mayStop is how many members the spec may take down.
		mayStop int
	}{
		{"unknown option", "config: {no-such-option: 1}", "config: null", v1alpha1.ReasonInvalidConfig, "(?i)no-such-option", 0},
		{"bad value", "config: {maxmemory-policy: sometimes}", "config: null", v1alpha1.ReasonInvalidConfig, "must be one of", 0},
		{"image", absentImage, "image: null", v1alpha1.ReasonMemberFailed, "(?i)pull", 1},
		{"affinity", nowhere, "podTemplate: null", v1alpha1.ReasonMemberFailed, noNodeFits, 1},
		{"module", "modules: [{path: /no-such-module.so}]", "modules: null", v1alpha1.ReasonInvalidConfig, "(?i)module", 0},
	}
	for _, test := range tests {
		step(t, test.name, func(t *testing.T) {
			in.underLedger(t, keepsAcknowledged, func() {
				before, primaries := in.incarnations(t), in.primaries(t)
				in.edit(t, test.spec)
				in.awaitStalled(t, test.reason, test.message)
				consistently(t, time.Second, "the change to go no further", func() error {
					var stopped []string
					now := in.incarnations(t)
					for pod := range before {
						if now[pod] != before[pod] {
							stopped = append(stopped, pod)
						}
					}
					if len(stopped) > test.mayStop {
						return fmt.Errorf("it reached %v", stopped)
					}
					return in.notRestartedSince(t, before, primaries...)
				})
				in.change(t, test.revert)
			})
		})
	}

	step(t, "a bad option reaches no boot file", func(t *testing.T) {
		in.edit(t, "config: {no-such-option: 1}")
		in.awaitStalled(t, v1alpha1.ReasonInvalidConfig, "no-such-option")
		replica := in.replica(t, 0)
		in.deletePods(t, gracefully, replica)
		eventually(t, replica+" to rejoin", func() error { return in.answers(t, in.defaultLogin(t), replica, "ROLE", asReplica) })
	})
	seeded.verify(t)
}

func TestMemoryCutIsHeld(t *testing.T) {
	t.Parallel()
	in := newInstance(t, onePod, memorySpec("256Mi"))
	seeded := dataset{in: in, prefix: "big:", count: 20_000, size: 4000}.write(t)
	before := in.incarnations(t)

	in.underLedger(t, neverFails, func() {
		in.edit(t, memorySpec("64Mi"))
		in.awaitStalled(t, v1alpha1.ReasonDataDoesNotFit, `\d.*\d`)
		checkMemory(t, in, "256Mi")
		in.change(t, memorySpec("256Mi"))
	})
	seeded.verify(t)
	require(t, in.notRestartedSince(t, before))
}
