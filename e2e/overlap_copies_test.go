//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The tests of this file are about a better copy being overwritten.

func TestOverlapOldPrimaryReturnsWhileItsSuccessorIsLost(t *testing.T) {
	ns := newQuietNamespace(t)
	spec := []string{archSpec(v1alpha1.ArchFailover), membersApart(), sentinelsOn(workers[0]), withStorage}
	written := ns.createPairs(t, unsharded, withStorage, "config: {appendfsync: always}")
	// Nothing is written to this one's successor, so there is nothing to wait for.
	idle := pair{instance: ns.createInstance(t, "idle", spec...)}.aimed(t)
	// A save right after this one's write puts the server's count of changes back to zero.
	saved := pair{instance: ns.createInstance(t, "saved", spec...)}.aimed(t)
	admin := saved.admin(t)

	heal := partition(t, workers[1], "all")
	for _, p := range written {
		p.awaitWrite(t, p.b, "on-b")
	}
	eventually(t, saved.b+" to take a write and save it", func() error {
		out, err := saved.shell(saved.b, fmt.Sprintf(`printf 'SET on-b kept\nSAVE\n' | REDISCLI_AUTH=%s valkey-cli --user %s`, admin.password, admin.username))
		return errors.Join(err, matches("the answer", out, `^OK\s+OK`))
	})
	written = append(written, saved)
	idle.awaitSuccessor(t, idle.a)
	consistently(t, failureTimeout, "the successor to stay", func() error { return idle.answers(t, idle.defaultLogin(t), idle.b, "ROLE", asPrimary) })
	powerOn := powerOff(t, workers[2])
	heal()

	idle.awaitWrite(t, idle.a, "on-a")
	for _, p := range written {
		p.awaitStalled(t, v1alpha1.ReasonWaitingForCopy, p.b)
		require(t, p.refusesWrites(t, p.a))
	}
	powerOn()
	idle.expectKept(t, "on-a")
	for _, p := range written {
		p.expectKept(t, "on-b")
	}
}

func TestOverlapReplicaThatWasCutOffIsNotPromoted(t *testing.T) {
	ns, durable := newQuietNamespace(t), "config: {appendfsync: always}"
	pairs := append(ns.createPairs(t, unsharded, withStorage, durable), ns.createClusterPair(t, withStorage, durable))
	heal := partition(t, workers[2], "all")
	// The one write comes before the primary can have noticed the cut.
	for _, p := range pairs {
		p.awaitWrite(t, p.a, inFirstShard)
	}
	for _, p := range pairs {
		p.awaitUnready(t, p.b)
	}
	consistently(t, 2*failureTimeout, "the primaries to go on alone", func() error {
		return pairs[0].answers(t, pairs[0].defaultLogin(t), pairs[0].a, "ROLE", asPrimary)
	})
	powerOn := powerOff(t, workers[1])
	heal()
	for _, p := range pairs {
		p.awaitStalled(t, v1alpha1.ReasonWaitingForCopy, p.a)
	}
	consistently(t, 3*failureTimeout, "the replicas to wait", func() error {
		var errs []error
		for _, p := range pairs {
			errs = append(errs, p.refusesWrites(t, p.b))
		}
		return errors.Join(errs...)
	})
	powerOn()
	for _, p := range pairs {
		p.expectKept(t, inFirstShard)
	}
}

func TestOverlapClusterReplicaStaysBehindThroughALaterPrimary(t *testing.T) {
	const a, b, c = "cluster-0-0", "cluster-0-1", "cluster-0-2"
	in := newQuietNamespace(t).createPlacedCluster(t, []string{workers[1], workers[1], workers[2]}, withStorage, "config: {appendfsync: always}")
	if in.awaitWhole(t); in.primary(t, 0) != a {
		in.promote(t, a)
	}
	heal := partition(t, workers[2], "all")
	in.awaitWrite(t, a, inFirstShard)
	in.awaitUnready(t, c)
	consistently(t, 3*failureTimeout, "the primary to go on", func() error { return in.answers(t, in.defaultLogin(t), a, "ROLE", asPrimary) })
	// The successor takes no write, so only its predecessor's word says that c is behind.
	in.crash(t, signalServer("KILL"), a)
	in.awaitSuccessor(t, a)
	consistently(t, failureTimeout, "the successor to stay", func() error { return in.answers(t, in.defaultLogin(t), b, "ROLE", asPrimary) })
	powerOn := powerOff(t, workers[1])
	heal()

	in.awaitStalled(t, v1alpha1.ReasonWaitingForCopy, b)
	consistently(t, 5*failureTimeout, "the replica to wait", func() error { return in.refusesWrites(t, c) })
	powerOn()
	in.expectKept(t, inFirstShard)
}

func TestOverlapSnapshotBeatsALiveReplicaThatIsShortOfIt(t *testing.T) {
	ns, snapshots := newQuietNamespace(t), "config: {appendonly: no}"
	pairs, sharded := ns.createPairs(t, unsharded, withStorage, snapshots), ns.createClusterPair(t, withStorage, snapshots)
	pairs = append(pairs, sharded)
	heal := partition(t, workers[2], "all")
	for _, p := range pairs {
		p.awaitWrite(t, p.a, inFirstShard)
	}
	// The primary saves as it stops, resumes in a new term, and dies with only that snapshot of the old one.
	for _, p := range pairs {
		p.awaitUnready(t, p.b)
		p.deletePods(t, gracefully, p.a)
	}
	sharded.place(t, sharded.a, workers[1])
	for _, p := range pairs {
		p.awaitWrite(t, p.a, inFirstShard+"unsaved")
		p.crash(t, signalServer("KILL"), p.a)
		p.awaitStalled(t, v1alpha1.ReasonWaitingForCopy, p.b)
	}
	heal()
	for _, p := range pairs {
		p.expectKept(t, inFirstShard)
	}
}

func TestOverlapOldSnapshotLosesToACompleteOne(t *testing.T) {
	pairs := newQuietNamespace(t).createPairs(t, unsharded, withStorage, "config: {appendonly: no}")
	var later []dataset
	for _, p := range pairs {
		require(t, p.answers(t, p.admin(t), p.a, "SAVE", okay))
		later = append(later, dataset{in: p.instance, prefix: "later:", count: 50}.write(t))
	}
	uncordon := cordon(t, workers[2])
	for _, p := range pairs {
		p.deletePods(t, gracefully, p.b)
		p.awaitUnready(t, "scheduled")
		p.crash(t, signalServer("KILL"), p.a)
	}
	for _, p := range pairs {
		p.awaitStalled(t, v1alpha1.ReasonWaitingForCopy, p.b)
	}
	uncordon()
	for i, p := range pairs {
		p.awaitWhole(t)
		later[i].verify(t)
	}
}

// earlierMinor lacks MSETEX.
const earlierMinor = "9.0.3"

func (in *instance) writesWithNewCommand(t testing.TB, target wire.Target, key string) error {
	t.Helper()
	return in.ns.client(t).answers(target, "EVAL return(server.call('MSETEX',1,KEYS[1],'kept','EX',3600)) 1 "+key, "^(OK|1)$")
}

func TestOverlapReplicaThatSkippedCommandsKeepsTheLastCopy(t *testing.T) {
	testCluster(t, "load-valkey", earlierMinor)
	stopOperator(t)
	ns := newNamespace(t)
	operator := ns.runOperator(t, workers[0])
	p := ns.createPairs(t, []v1alpha1.Arch{v1alpha1.ArchReplica}, memoryOnly, versionSpec(newestVersion))[0]
	p.awaitWrite(t, p.a, "earlier")
	target := p.service(t, p.defaultLogin(t))
	p.edit(t, versionSpec(earlierMinor))
	p.awaitStatus(t, "to hold the downgrade", func(status v1alpha1.ValkeyStatus) error {
		return errors.Join(p.writesWithNewCommand(t, target, "skipped"),
			equal("the reason", condition(status.Conditions, v1alpha1.ConditionStalled).Reason, v1alpha1.ReasonDowngrade))
	})
	before := p.incarnations(t)
	operator.stop()
	powerOn := powerOff(t, workers[1])
	// Its link counts as up for a minute, and after half of that with no skip it would like a new copy.
	consistently(t, 40*time.Second, "the replica to keep its copy", func() error { return p.notRestartedSince(t, before, p.b) })
	ns.runOperator(t, workers[0])
	p.awaitSuccessor(t, p.a)
	powerOn()
	p.expectKept(t, "earlier")
}

func TestOverlapMinorDowngradeIsHeldWhileUnsafe(t *testing.T) {
	testCluster(t, "load-valkey", earlierMinor)
	t.Parallel()
	for arch, data := range map[v1alpha1.Arch]string{v1alpha1.ArchReplica: memoryOnly, v1alpha1.ArchCluster: withStorage} {
		t.Run(string(arch), func(t *testing.T) {
			t.Parallel()
			in := newInstance(t, archSpec(arch), data, versionSpec(newestVersion))
			in.awaitWhole(t)
			tag, target := in.keyTag(t, in.primary(t, 0)), in.service(t, in.defaultLogin(t))
			var keys []string
			write := func() {
				key := fmt.Sprint(tag, len(keys))
				if in.writesWithNewCommand(t, target, key) == nil {
					keys = append(keys, key)
				}
			}
			write()
			require(t, equal("the number of writes", len(keys), 1))

			in.edit(t, versionSpec(earlierMinor))
			in.awaitStatus(t, "to hold the downgrade", func(status v1alpha1.ValkeyStatus) error {
				write()
				return equal("the reason", condition(status.Conditions, v1alpha1.ConditionStalled).Reason, v1alpha1.ReasonDowngrade)
			})
			consistently(t, failureTimeout, "the primary to stay as it is", func() error {
				write()
				return in.answers(t, in.defaultLogin(t), in.primary(t, 0), "INFO server", "valkey_version:"+newestVersion)
			})

			// With the new command out of use, it goes on by itself.
			errs := []error{equal("the version", in.awaitReady(t).Version, earlierMinor)}
			in.awaitWhole(t)
			for _, key := range keys {
				errs = append(errs, in.ns.client(t).answers(target, "GET "+key, "^kept$"))
			}
			require(t, errors.Join(errs...))
		})
	}
}
