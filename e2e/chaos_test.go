//go:build sweep

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// defaultFaults gives each of the six kinds of instance 18.
const defaultFaults = 108

// bePatient allows for kubelet's back-off, which reaches five minutes when a container is killed again and again.
func bePatient(t *testing.T) {
	usual := patience
	patience = 7 * time.Minute
	t.Cleanup(func() { patience = usual })
}

func numberFromEnv(t *testing.T, name string, otherwise uint64) uint64 {
	t.Helper()
	if text := os.Getenv(name); text != "" {
		return must(strconv.ParseUint(text, 10, 64))(t)
	}
	return otherwise
}

// blow is one draw: what happens, to which shard's primary, and whether the operator dies at the same time.
type blow struct {
	fault        fault
	shard        int32
	killOperator bool
}

func (b blow) String() string {
	if b.killOperator {
		return fmt.Sprintf("%s, shard %d, operator killed", b.fault.name, b.shard)
	}
	return fmt.Sprintf("%s, shard %d", b.fault.name, b.shard)
}

func draw(random *rand.Rand, arch v1alpha1.Arch, storage bool) blow {
	choices := slices.Concat(faultsOf(arch, storage), changesOf(arch, storage), nodeFaults())
	b := blow{fault: choices[random.IntN(len(choices))], killOperator: random.IntN(4) == 0}
	// In a replica instance a handover needs the operator, so without it a planned change is a crash.
	if b.killOperator && arch == v1alpha1.ArchReplica {
		b.fault.guarantee = keepsReplicated
	}
	if arch == v1alpha1.ArchCluster {
		b.shard = random.Int32N(3)
	}
	return b
}

func TestChaos(t *testing.T) {
	bePatient(t)
	seed := numberFromEnv(t, "VALKEEPER_SEED", uint64(time.Now().Unix()))
	total := numberFromEnv(t, "VALKEEPER_FAULTS", defaultFaults)
	replay := fmt.Sprintf("replay with: make chaos SEED=%d FAULTS=%d", seed, total)
	t.Log(replay)
	defer t.Log(replay)

	kinds := uint64(len(architectures) * len(persistence))
	for i := range min(kinds, total) {
		arch, data := architectures[int(i)%len(architectures)], persistence[int(i)/len(architectures)]
		// Each instance has a stream of its own, so that one can be replayed alone.
		random := rand.New(rand.NewPCG(seed, i))
		var blows []blow
		var list strings.Builder
		for n := i; n < total; n += kinds {
			blows = append(blows, draw(random, arch, data.spec == withStorage))
			fmt.Fprintf(&list, "\n%3d  %s", len(blows), blows[len(blows)-1])
		}

		t.Run(string(arch)+" "+data.name, func(t *testing.T) {
			t.Log("faults:", &list)
			// With both copies of a shard on one node, a node fault would rightly lose data.
			in := newInstance(t, archSpec(arch), data.spec, memorySpec("256Mi"), "spread: Required")
			seeded := in.seed(t)
			for n, b := range blows {
				step(t, fmt.Sprintf("%d %s", n+1, b), func(t *testing.T) {
					in.underLedger(t, b.fault.guarantee, func() {
						pod := in.primary(t, b.shard)
						if b.killOperator {
							require(t, kube.CoreV1().Pods(operatorNamespace).Delete(ctx, awaitLeader(t).Name, byForce))
						}
						b.fault.inject(t, in, pod)
					})
					seeded.verify(t)
				})
			}
		})
	}
}

// The operator loses all its memory after every single write and order, through forming, failing over and each change.
func TestChaosOperatorCrashesAfterEachStep(t *testing.T) {
	bePatient(t)
	stopOperator(t)
	for _, data := range persistence {
		for _, arch := range architectures {
			t.Run(string(arch)+" "+data.name, func(t *testing.T) {
				t.Parallel()
				storage := data.spec == withStorage
				// The toggles come a second time, to go both ways.
				faults := slices.Concat([]fault{upgraded}, faultsOf(arch, storage), changesOf(arch, storage), togglesOf(arch))
				crashThrough(t, faults, archSpec(arch), data.spec)
			})
		}
	}
	t.Run("one member", func(t *testing.T) {
		t.Parallel()
		crashThrough(t, []fault{upgraded}, onePod)
	})
}

var upgraded = planned("upgrade", func(t testing.TB, in *instance) { in.change(t, versionSpec(newestVersion)) })

func crashThrough(t *testing.T, faults []fault, spec ...string) {
	t.Helper()
	ns := newNamespace(t)
	ns.runOperator(t, "", "--crash-after-writes=1", "--crash-mode=restart")
	in := ns.createInstance(t, "cache", append(spec, versionSpec(oldestVersion), memorySpec("256Mi"))...)
	seeded, who := in.seed(t), in.createUser(t, "app").awaitReady(t)
	for _, f := range faults {
		step(t, f.name, func(t *testing.T) {
			in.underLedger(t, f.guarantee, func() { f.inject(t, in, in.primary(t, 0)) })
			seeded.verify(t)
			require(t, in.allAnswer(t, who, "PING", pong))
		})
	}
	deleteInstance(t, in)
}

func faultsOf(arch v1alpha1.Arch, storage bool) []fault {
	faults := []fault{
		serverKilled, containerKilled, podDeleted, podEvicted, podForceDeleted, serverFrozen,
		{name: "status erased", guarantee: keepsAcknowledged, inject: func(t testing.TB, in *instance, _ string) { in.eraseStatus(t) }},
		{name: "replica killed", guarantee: keepsAcknowledged, inject: func(t testing.TB, in *instance, _ string) {
			serverKilled.inject(t, in, in.replica(t, 0))
		}},
	}
	if storage {
		faults = append(faults, volumeWiped, aofDamaged,
			fault{name: "every pod deleted", guarantee: keepsAcknowledged, inject: func(t testing.TB, in *instance, _ string) {
				var names []string
				for _, pod := range in.pods(t) {
					names = append(names, pod.Name)
				}
				in.deletePods(t, gracefully, names...)
			}})
	}
	switch arch {
	case v1alpha1.ArchFailover:
		faults = append(faults, fault{name: "Sentinels lost", guarantee: keepsAcknowledged, inject: func(t testing.TB, in *instance, _ string) {
			in.deletePods(t, byForce, sentinelPods(in.get(t))...)
		}})
	case v1alpha1.ArchCluster:
		faults = append(faults, fault{name: "most primaries lost", guarantee: keepsReplicated, inject: func(t testing.TB, in *instance, _ string) {
			lost := in.primaries(t)[1:]
			in.freeze(t, lost...)
			in.deletePods(t, byForce, lost...)
		}})
	}
	return faults
}

func planned(name string, change func(t testing.TB, in *instance)) fault {
	return fault{name: name, guarantee: keepsAcknowledged, inject: func(t testing.TB, in *instance, _ string) { change(t, in) }}
}

// togglesOf returns the changes that go to another value, or back to the usual one if they are there.
func togglesOf(arch v1alpha1.Arch) []fault {
	toggle := func(name, usual, other string, isOther func(v1alpha1.ValkeySpec) bool) fault {
		return planned(name, func(t testing.TB, in *instance) {
			if isOther(in.get(t).Spec) {
				in.change(t, usual)
			} else {
				in.change(t, other)
			}
		})
	}
	hasOption := func(name string) func(v1alpha1.ValkeySpec) bool {
		return func(s v1alpha1.ValkeySpec) bool { return len(s.Config[name].Raw) > 0 }
	}
	toggles := []fault{
		toggle("live option", "config: {hz: null}", "config: {hz: 20}", hasOption("hz")),
		toggle("replicas scaled", "replicasPerShard: null", "replicasPerShard: 2", func(s v1alpha1.ValkeySpec) bool { return s.ReplicasPerShard != nil }),
		toggle("memory resized", memorySpec("256Mi"), memorySpec("384Mi"), func(s v1alpha1.ValkeySpec) bool {
			return s.Resources.Limits.Memory().String() == "384Mi"
		}),
	}
	if arch == v1alpha1.ArchCluster {
		toggles = append(toggles, toggle("reshard", "shards: null", "shards: 4", func(s v1alpha1.ValkeySpec) bool { return s.Shards != nil }))
	}
	return toggles
}

func changesOf(arch v1alpha1.Arch, storage bool) []fault {
	changes := append([]fault{
		planned("roll", func(t testing.TB, in *instance) { in.change(t, restartSpec()) }),
		planned("option that needs a restart", func(t testing.TB, in *instance) {
			in.change(t, fmt.Sprintf("config: {tcp-backlog: %d}", 512+in.get(t).Generation))
		}),
		planned("handover", func(t testing.TB, in *instance) { in.promote(t, in.replica(t, 0)) }),
	}, togglesOf(arch)...)
	if arch != v1alpha1.ArchCluster {
		changes = append(changes, planned("converted and back", func(t testing.TB, in *instance) {
			other := map[v1alpha1.Arch]v1alpha1.Arch{v1alpha1.ArchReplica: v1alpha1.ArchFailover, v1alpha1.ArchFailover: v1alpha1.ArchReplica}
			in.change(t, archSpec(other[arch]))
			in.change(t, archSpec(arch))
		}))
	}
	if arch == v1alpha1.ArchFailover {
		changes = append(changes, planned("Sentinels scaled and back", func(t testing.TB, in *instance) {
			in.change(t, "sentinel: {replicas: 5}")
			in.change(t, "sentinel: null")
		}))
	}
	if storage {
		changes = append(changes, planned("volumes grown", func(t testing.TB, in *instance) {
			in.change(t, fmt.Sprintf("storage: {size: %dGi}", in.get(t).Spec.Storage.Size.Value()>>30+1))
		}), planned("stopped and started", func(t testing.TB, in *instance) {
			in.edit(t, "stopped: true")
			in.awaitPhase(t, v1alpha1.PhaseStopped)
			in.change(t, "stopped: false")
		}))
	}
	return changes
}

// nodeFaults strike the primary's node, or another if the client runs there. They last for a fixed time, since a node
// that takes most primaries or the operator with it allows no failover to wait for.
func nodeFaults() []fault {
	outage := func(name string, begin func(t testing.TB, node string) (end func())) fault {
		return fault{name: name, guarantee: keepsReplicated, inject: func(t testing.TB, in *instance, pod string) {
			node := must(in.pod(pod))(t).Spec.NodeName
			if node == workers[0] {
				node = workers[1]
			}
			end := begin(t, node)
			time.Sleep(3 * failureTimeout)
			end()
		}}
	}
	return []fault{
		outage("node powered off", powerOff),
		outage("node cut off", func(t testing.TB, node string) func() { return partition(t, node, "all") }),
		{name: "node drained", guarantee: keepsAcknowledged, inject: func(t testing.TB, in *instance, pod string) {
			node := must(in.pod(pod))(t).Spec.NodeName
			defer cordon(t, node)()
			// A pod that is tied to the node by its volume stays down, and its budget rightly holds back a second of its shard.
			must(kubectl("drain", node, "--pod-selector", "statefulset.kubernetes.io/pod-name="+pod, "--delete-emptydir-data", "--timeout", patience.String()))(t)
		}},
		outage("API server lost", func(t testing.TB, node string) func() { return partition(t, node, "control-plane") }),
	}
}

func TestChaosNamespaceGoesAfterCrashAtEachWrite(t *testing.T) { sweepCrashes(t, 1) }
