//go:build sweep

package e2e

import (
	"errors"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const forever = time.Hour

// inTurn runs the test for each architecture, one after the other, since each keeps a core busy.
func inTurn(t *testing.T, test func(t *testing.T, arch v1alpha1.Arch)) {
	t.Helper()
	for _, arch := range architectures {
		t.Run(string(arch), func(t *testing.T) { test(t, arch) })
	}
}

func TestLoadBusyTimeout(t *testing.T) {
	inTurn(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := newInstance(t, archSpec(arch), "busyTimeout: 8s")
		seeded, primary := in.seed(t), in.primary(t, 0)
		step(t, "kills a script that has not written", func(t *testing.T) {
			in.undisturbed(t, func() {
				require(t, matches("the answer", orError("", <-in.begin(t, primary, spinning(forever))), "killed"))
			})
			in.ns.awaitEvent(t, v1alpha1.EventServerBusy, "SCRIPT KILL")
		})
		step(t, "replaces a server whose script has", func(t *testing.T) {
			failPrimary(t, in, fault{"endless script", keepsReplicated, true, func(t testing.TB, in *instance, pod string) {
				var ended error
				if took := timed(func() { ended = <-in.begin(t, pod, spinning(forever, in.keyTag(t, pod))) }); ended == nil || took < 8*time.Second {
					t.Fatalf("the script ended after %s with %v", took, ended)
				}
				in.awaitSuccessor(t, pod)
			}})
		})
		seeded.verify(t)
	})
}

func TestLoadMaxClients(t *testing.T) {
	in := newInstance(t, "config: {maxclients: 20}")
	primary := in.primary(t, 0)
	target := must(in.direct(in.defaultLogin(t), primary, serverPort))(t)
	in.undisturbed(t, func() {
		// Those that get no connection take any that comes free.
		defer in.ns.client(t).startLoad(t, wire.Load{Clients: 60, Args: spinning(50 * time.Millisecond), Keys: wire.Keys{Target: target}})()
		time.Sleep(2 * failureTimeout)
		in.createUser(t, "app").awaitReady(t)
	})
	require(t, in.answers(t, in.defaultLogin(t), primary, "INFO stats", "rejected_connections:[1-9]"))
}

func TestLoadLoneMemberNeedsNoLease(t *testing.T) {
	in := newInstance(t, onePod)
	in.underLedger(t, neverFails, func() {
		in.freeze(t, "cache-0-0")
		time.Sleep(2 * failureTimeout)
		in.thaw(t, "cache-0-0")
	})
}

// createPair returns the first shard of any architecture as a pair.
func (ns *namespace) createPair(t testing.TB, arch v1alpha1.Arch, spec ...string) pair {
	t.Helper()
	if arch == v1alpha1.ArchCluster {
		return ns.createClusterPair(t, spec...)
	}
	return ns.createPairs(t, []v1alpha1.Arch{arch}, spec...)[0]
}

func TestLoadBusyPrimaryAndACut(t *testing.T) {
	inTurn(t, func(t *testing.T, arch v1alpha1.Arch) {
		ns := newQuietNamespace(t)
		p := ns.createPair(t, arch)
		beside, target := ns.clientOn(t, workers[1]), must(p.direct(p.defaultLogin(t), p.a, serverPort))(t)

		step(t, "keeps its role without its replica", func(t *testing.T) {
			p.undisturbed(t, func() {
				defer partition(t, workers[2], "all")()
				require(t, <-p.begin(t, p.a, spinning(8*time.Second)))
				require(t, p.writes(t, p.a, inFirstShard+"after"))
			})
		})
		step(t, "acknowledges nothing once it is replaced", func(t *testing.T) {
			direct := p.startRivals(t, beside)
			go func() {
				// The cut takes the answer, if there is one.
				_, _ = call[[]string](beside, wire.PathDo, wire.Command{Target: target, Args: spinning(15 * time.Second), Timeout: time.Minute})
			}()
			time.Sleep(time.Second)
			heal := partition(t, workers[1], "all")
			direct.successor.awaitWrites(t)
			time.Sleep(15 * time.Second)
			heal()
			p.awaitWhole(t)
			require(t, errors.Join(direct.tookTurns(t), equal("the primary", p.primary(t, 0), p.b)))
		})
	})
}
