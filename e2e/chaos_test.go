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

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const defaultFaults = 60

// bePatient allows for kubelet's back-off, which reaches five minutes when a container is killed again and again.
func bePatient(t *testing.T) {
	usual := fw.Patience
	fw.Patience = 7 * time.Minute
	t.Cleanup(func() { fw.Patience = usual })
}

func numberFromEnv(t *testing.T, name string, otherwise uint64) uint64 {
	t.Helper()
	if text := os.Getenv(name); text != "" {
		return fw.Must(strconv.ParseUint(text, 10, 64))(t)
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

	for i, data := range fw.Persistence {
		t.Run(data.Name, func(t *testing.T) {
			// Each half has a stream of its own, so that one can be replayed alone.
			rounds := drawRounds(rand.New(rand.NewPCG(seed, uint64(i))), (total+i)/2, data.Spec == fw.WithStorage)
			for next := 0; next < len(rounds); {
				next += playUntilBroken(t, data.Spec, rounds, next)
			}
		})
	}
}

// addOperatorFlag restarts the Deployment with a further flag, and again without it when the test ends.
func addOperatorFlag(t *testing.T, flag string) {
	container := fw.Must(fw.Kube.AppsV1().Deployments(fw.OperatorNamespace).Get(ctx, fw.OperatorName, metav1.GetOptions{}))(t).Spec.Template.Spec.Containers[0]
	restartWith := func(args []string) {
		start := fw.StopOperator(t)
		fw.PatchOperator(t, fmt.Sprintf(`{"spec": {"template": {"spec": {"containers": [{"name": %q, "args": %s}]}}}}`, container.Name, fw.Must(json.Marshal(args))(t)))
		start()
	}
	t.Cleanup(func() {
		// The suite's own check comes too late for these pods.
		if err := fw.OperatorPanic(); err != nil {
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
	fw.StopOperator(t)
	for _, data := range fw.Persistence {
		for _, arch := range fw.Architectures {
			t.Run(string(arch)+" "+data.Name, func(t *testing.T) {
				t.Parallel()
				storage := data.Spec == fw.WithStorage
				// The toggles come a second time, to go both ways.
				faults := slices.Concat([]fw.Fault{upgraded}, faultsOf(arch, storage), changesOf(arch, storage), togglesOf(arch))
				crashThrough(t, faults, fw.ArchSpec(arch), data.Spec)
			})
		}
	}
	t.Run("one member", func(t *testing.T) {
		t.Parallel()
		crashThrough(t, []fw.Fault{upgraded}, fw.OnePod)
	})
}

var upgraded = planned("upgrade", func(t testing.TB, in *fw.Instance) { in.Change(t, fw.VersionSpec(fw.NewestVersion)) })

func crashThrough(t *testing.T, faults []fw.Fault, spec ...string) {
	t.Helper()
	ns := fw.NewNamespace(t)
	ns.RunOperator(t, "", "--crash-after-writes=1", "--crash-mode=restart")
	in := ns.CreateInstance(t, "cache", append(spec, fw.VersionSpec(fw.OldestVersion), fw.MemorySpec("256Mi"))...)
	seeded, who := in.Seed(t), in.CreateUser(t, "app").AwaitReady(t)
	for _, f := range faults {
		fw.Step(t, f.Name, func(t *testing.T) {
			in.UnderLedger(t, f.Guarantee, func() { f.Inject(t, in, in.Primary(t, 0)) })
			seeded.Verify(t)
			fw.Require(t, in.AllAnswer(t, who, "PING", fw.Pong))
		})
	}
	fw.DeleteInstance(t, in)
}

func faultsOf(arch v1alpha1.Arch, storage bool) []fw.Fault {
	faults := []fw.Fault{
		fw.ServerKilled, fw.ContainerKilled, fw.PodDeleted, fw.PodEvicted, fw.PodForceDeleted, fw.ServerFrozen,
		{Name: "status erased", Guarantee: fw.KeepsAcknowledged, Inject: func(t testing.TB, in *fw.Instance, _ string) { in.EraseStatus(t) }},
		{Name: "replica killed", Guarantee: fw.KeepsAcknowledged, Inject: func(t testing.TB, in *fw.Instance, _ string) {
			fw.ServerKilled.Inject(t, in, in.Replica(t, 0))
		}},
	}
	if storage {
		faults = append(faults, fw.VolumeWiped, fw.AOFDamaged,
			fw.Fault{Name: "every pod deleted", Guarantee: fw.KeepsAcknowledged, Inject: func(t testing.TB, in *fw.Instance, _ string) {
				var names []string
				for _, pod := range in.Pods(t) {
					names = append(names, pod.Name)
				}
				in.DeletePods(t, fw.Gracefully, names...)
			}})
	}
	switch arch {
	case v1alpha1.ArchFailover:
		faults = append(faults, fw.Fault{Name: "Sentinels lost", Guarantee: fw.KeepsAcknowledged, Inject: func(t testing.TB, in *fw.Instance, _ string) {
			in.DeletePods(t, fw.ByForce, fw.SentinelPods(in.Get(t))...)
		}})
	case v1alpha1.ArchCluster:
		faults = append(faults, fw.Fault{Name: "most primaries lost", Guarantee: fw.KeepsReplicated, Inject: func(t testing.TB, in *fw.Instance, _ string) {
			lost := in.Primaries(t)[1:]
			in.Freeze(t, lost...)
			in.DeletePods(t, fw.ByForce, lost...)
		}})
	}
	return faults
}

func planned(name string, change func(t testing.TB, in *fw.Instance)) fw.Fault {
	return fw.Fault{Name: name, Guarantee: fw.KeepsAcknowledged, Inject: func(t testing.TB, in *fw.Instance, _ string) { change(t, in) }}
}

// togglesOf returns the changes that go to another value, or back to the usual one if they are there.
func togglesOf(arch v1alpha1.Arch) []fw.Fault {
	toggle := func(name, usual, other string, isOther func(v1alpha1.ValkeySpec) bool) fw.Fault {
		return planned(name, func(t testing.TB, in *fw.Instance) {
			if isOther(in.Get(t).Spec) {
				in.Change(t, usual)
			} else {
				in.Change(t, other)
			}
		})
	}
	hasOption := func(name string) func(v1alpha1.ValkeySpec) bool {
		return func(s v1alpha1.ValkeySpec) bool { return len(s.Config[name].Raw) > 0 }
	}
	toggles := []fw.Fault{
		toggle("live option", "config: {hz: null}", "config: {hz: 20}", hasOption("hz")),
		toggle("replicas scaled", "replicasPerShard: null", "replicasPerShard: 2", func(s v1alpha1.ValkeySpec) bool { return s.ReplicasPerShard != nil }),
		toggle("memory resized", fw.MemorySpec("256Mi"), fw.MemorySpec("384Mi"), func(s v1alpha1.ValkeySpec) bool {
			return s.Resources.Limits.Memory().String() == "384Mi"
		}),
	}
	if arch == v1alpha1.ArchCluster {
		toggles = append(toggles, toggle("reshard", "shards: null", "shards: 4", func(s v1alpha1.ValkeySpec) bool { return s.Shards != nil }))
	}
	return toggles
}

func changesOf(arch v1alpha1.Arch, storage bool) []fw.Fault {
	changes := append([]fw.Fault{
		planned("roll", func(t testing.TB, in *fw.Instance) { in.Change(t, fw.RestartSpec()) }),
		planned("option that needs a restart", func(t testing.TB, in *fw.Instance) {
			in.Change(t, fmt.Sprintf("config: {tcp-backlog: %d}", 512+in.Get(t).Generation))
		}),
		planned("handover", func(t testing.TB, in *fw.Instance) { in.Promote(t, in.Replica(t, 0)) }),
	}, togglesOf(arch)...)
	if arch != v1alpha1.ArchCluster {
		changes = append(changes, planned("converted and back", func(t testing.TB, in *fw.Instance) {
			other := map[v1alpha1.Arch]v1alpha1.Arch{v1alpha1.ArchReplica: v1alpha1.ArchFailover, v1alpha1.ArchFailover: v1alpha1.ArchReplica}
			in.Change(t, fw.ArchSpec(other[arch]))
			in.Change(t, fw.ArchSpec(arch))
		}))
	}
	if arch == v1alpha1.ArchFailover {
		changes = append(changes, planned("Sentinels scaled and back", func(t testing.TB, in *fw.Instance) {
			in.Change(t, "sentinel: {replicas: 5}")
			in.Change(t, "sentinel: null")
		}))
	}
	if storage {
		changes = append(changes, planned("volumes grown", func(t testing.TB, in *fw.Instance) {
			in.Change(t, fmt.Sprintf("storage: {size: %dGi}", in.Get(t).Spec.Storage.Size.Value()>>30+1))
		}), planned("stopped and started", func(t testing.TB, in *fw.Instance) {
			in.Edit(t, "stopped: true")
			in.AwaitPhase(t, v1alpha1.PhaseStopped)
			in.Change(t, "stopped: false")
		}))
	}
	return changes
}

func TestChaosNamespaceGoesAfterCrashAtEachWrite(t *testing.T) { sweepCrashes(t, 1) }
