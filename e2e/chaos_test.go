//go:build sweep

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const defaultFaults = 60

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

// TestChaos plays rounds of overlapping faults, half of them without storage and half with it.
func TestChaos(t *testing.T) {
	seed := numberFromEnv(t, "VALKEEPER_SEED", uint64(time.Now().Unix()))
	total := int(numberFromEnv(t, "VALKEEPER_FAULTS", defaultFaults))
	replay := fmt.Sprintf("replay with: make chaos SEED=%d FAULTS=%d", seed, total)
	t.Log(replay)
	defer t.Log(replay)
	addOperatorFlag(t, "--lost-node-timeout="+lostNodeTimeout.String())

	for i, data := range persistence {
		t.Run(data.name, func(t *testing.T) {
			// Each half has a stream of its own, so that one can be replayed alone.
			rounds := drawRounds(rand.New(rand.NewPCG(seed, uint64(i))), (total+i)/2, data.spec == withStorage)
			for next := 0; next < len(rounds); {
				next += playUntilBroken(t, data.spec, rounds, next)
			}
		})
	}
}

// addOperatorFlag restarts the Deployment with a further flag, and again without it when the test ends.
func addOperatorFlag(t *testing.T, flag string) {
	container := must(kube.AppsV1().Deployments(operatorNamespace).Get(ctx, operatorName, metav1.GetOptions{}))(t).Spec.Template.Spec.Containers[0]
	restartWith := func(args []string) {
		start := stopOperator(t)
		patchOperator(t, fmt.Sprintf(`{"spec": {"template": {"spec": {"containers": [{"name": %q, "args": %s}]}}}}`, container.Name, must(json.Marshal(args))(t)))
		start()
	}
	t.Cleanup(func() {
		// The suite's own check comes too late for these pods.
		if err := operatorPanic(); err != nil {
			t.Error(err)
		}
		restartWith(container.Args)
	})
	restartWith(append(slices.Clone(container.Args), flag))
}

// playUntilBroken plays rounds on one arena, and returns how many. Instances that do not recover are reported and
// removed, so that the later rounds still tell something.
func playUntilBroken(t *testing.T, data string, rounds []round, first int) int {
	played := 0
	t.Run(fmt.Sprintf("from %d", first+1), func(t *testing.T) {
		a := newArena(t, data)
		for whole := true; whole && first+played < len(rounds); {
			r := rounds[first+played]
			played++
			t.Logf("round %d: %s", first+played, r)
			whole = a.play(t, fmt.Sprintf("round %d", first+played), r)
		}
	})
	if played == 0 {
		// No arena came up, or -run left it out.
		return len(rounds) - first
	}
	return played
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

func TestChaosNamespaceGoesAfterCrashAtEachWrite(t *testing.T) { sweepCrashes(t, 1) }
