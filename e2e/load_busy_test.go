//go:build sweep

package e2e

import (
	"errors"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const forever = time.Hour

// inTurn runs the test for each architecture, one after the other, since each keeps a core busy.
func inTurn(t *testing.T, test func(t *testing.T, arch v1alpha1.Arch)) {
	t.Helper()
	for _, arch := range fw.Architectures {
		t.Run(string(arch), func(t *testing.T) { test(t, arch) })
	}
}

func TestLoadBusyTimeout(t *testing.T) {
	inTurn(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch), "busyTimeout: 8s")
		seeded, primary := in.Seed(t), in.Primary(t, 0)
		fw.Step(t, "kills a script that has not written", func(t *testing.T) {
			in.Undisturbed(t, func() {
				fw.Require(t, fw.Matches("the answer", fw.OrError("", <-in.Begin(t, primary, fw.Spinning(forever))), "killed"))
			})
			in.NS.AwaitEvent(t, v1alpha1.EventServerBusy, "SCRIPT KILL")
		})
		fw.Step(t, "replaces a server whose script has", func(t *testing.T) {
			fw.FailPrimary(t, in, fw.Fault{Name: "endless script", Guarantee: fw.KeepsReplicated, KeepsPod: true, Inject: func(t testing.TB, in *fw.Instance, pod string) {
				var ended error
				if took := fw.Timed(func() { ended = <-in.Begin(t, pod, fw.Spinning(forever, in.KeyTag(t, pod))) }); ended == nil || took < 8*time.Second {
					t.Fatalf("the script ended after %s with %v", took, ended)
				}
				in.AwaitSuccessor(t, pod)
			}})
		})
		seeded.Verify(t)
	})
}

func TestLoadMaxClients(t *testing.T) {
	in := fw.NewInstance(t, "config: {maxclients: 20}")
	primary := in.Primary(t, 0)
	target := fw.Must(in.Direct(in.DefaultLogin(t), primary, fw.ServerPort))(t)
	in.Undisturbed(t, func() {
		// Those that get no connection take any that comes free.
		defer in.NS.Client(t).StartLoad(t, wire.Load{Clients: 60, Args: fw.Spinning(50 * time.Millisecond), Keys: wire.Keys{Target: target}})()
		time.Sleep(2 * fw.FailureTimeout)
		in.CreateUser(t, "app").AwaitReady(t)
	})
	fw.Require(t, in.Answers(t, in.DefaultLogin(t), primary, "INFO stats", "rejected_connections:[1-9]"))
}

func TestLoadLoneMemberNeedsNoLease(t *testing.T) {
	in := fw.NewInstance(t, fw.OnePod)
	in.UnderLedger(t, fw.NeverFails, func() {
		in.Freeze(t, "cache-0-0")
		time.Sleep(2 * fw.FailureTimeout)
		in.Thaw(t, "cache-0-0")
	})
}

// createPair returns the first shard of any architecture as a pair.
func createPair(t testing.TB, ns *fw.Namespace, arch v1alpha1.Arch, spec ...string) fw.Pair {
	t.Helper()
	if arch == v1alpha1.ArchCluster {
		return ns.CreateClusterPair(t, spec...)
	}
	return ns.CreatePairs(t, []v1alpha1.Arch{arch}, spec...)[0]
}

func TestLoadBusyPrimaryAndACut(t *testing.T) {
	inTurn(t, func(t *testing.T, arch v1alpha1.Arch) {
		ns := fw.NewQuietNamespace(t)
		p := createPair(t, ns, arch)
		beside, target := ns.ClientOn(t, fw.Workers[1]), fw.Must(p.Direct(p.DefaultLogin(t), p.A, fw.ServerPort))(t)

		fw.Step(t, "keeps its role without its replica", func(t *testing.T) {
			p.Undisturbed(t, func() {
				defer fw.Partition(t, fw.Workers[2], "all")()
				// Sentinel drops an idle link that is 15 seconds old.
				fw.Require(t, <-p.Begin(t, p.A, fw.Spinning(20*time.Second)))
				fw.Require(t, p.Writes(t, p.A, fw.InFirstShard+"after"))
			})
		})
		fw.Step(t, "acknowledges nothing once it is replaced", func(t *testing.T) {
			direct := p.StartRivals(t, beside)
			go func() {
				// The cut takes the answer, if there is one.
				_, _ = fw.Call[[]string](beside, wire.PathDo, wire.Command{Target: target, Args: fw.Spinning(15 * time.Second), Timeout: time.Minute})
			}()
			time.Sleep(time.Second)
			heal := fw.Partition(t, fw.Workers[1], "all")
			direct.Successor.AwaitWrites(t)
			time.Sleep(15 * time.Second)
			heal()
			p.AwaitWhole(t)
			fw.Require(t, errors.Join(direct.TookTurns(t), fw.Equal("the primary", p.Primary(t, 0), p.B)))
		})
	})
}
