package e2e

import (
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// expectMoved cuts over under a writer, and compares everything.
func expectMoved(t *testing.T, old *fw.Foreign, in *fw.Instance, tally *fw.Tally) {
	t.Helper()
	tally.AwaitWrites(t)
	in.CutOver(t)
	tally.ExpectIn(t, in)
	in.ExpectDigest(t, old.Digest(t))
}

func isReadOnly(t testing.TB, in *fw.Instance) error {
	t.Helper()
	return errors.Join(in.Says(t, "SET intruder 1", fw.NoPermission), in.Says(t, "EXISTS intruder", "^0$"))
}

func TestMoveIn(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	old := ns.StartForeign(t, "old", fw.ForeignOptions{Shape: fw.SentinelGroup, Password: "secret"})
	old.WriteSample(t, wire.Sample{FieldTTLs: true})
	tally := old.StartTally(t)
	ns.SetPassword(t, "given", "mistaken")
	in := ns.CreateInstance(t, "new", "arch: cluster", fw.OnePod, old.SourceSpec(), "source: {passwordSecret: {name: given}}")

	fw.Step(t, "lets no client in before the copy is whole", func(t *testing.T) {
		in.AwaitStalled(t, v1alpha1.ReasonSourceRefused, "refuses the login.*passwordSecret")
		in.AwaitSource(t, v1alpha1.SourceCopying)
		fw.Require(t, in.IsClosed(t))
		fw.Require(t, in.Answers(t, in.DefaultLogin(t), "new-0-0", "DBSIZE", fw.WrongPassword))
		ns.SetPassword(t, "given", "secret\n")
	})
	fw.Step(t, "serves reads only", func(t *testing.T) {
		in.AwaitSource(t, v1alpha1.SourceFollowing)
		fw.Require(t, in.Says(t, "GET string", "^unaltered$"))
		fw.Require(t, isReadOnly(t, in))
		in.AwaitReady(t)
		in.AwaitAvailable(t, metav1.ConditionFalse)
	})
	fw.Step(t, "spares the source's primary, and is unknown to its Sentinels", func(t *testing.T) {
		fw.Require(t, old.Answers(t, old.Servers[0], "INFO replication", `connected_slaves:1\b`))
		fw.Require(t, old.Answers(t, old.Sentinels[0], "SENTINEL MASTER "+fw.ForeignGroup, "num-slaves 1 "))
	})
	fw.Step(t, "resumes after its follower is lost", func(t *testing.T) {
		in.ReplaceFollower(t)
		old.AwaitIn(t, in)
		fw.Require(t, fw.Equal("the full copies", ns.FullCopies(t), 1))
	})
	fw.Step(t, "cuts over with every write", func(t *testing.T) {
		ns.Plugin(t, "cutover", in.Name).Succeeds(t, "has cut over", "old servers hold")
		tally.ExpectIn(t, in)
		in.ExpectDigest(t, old.Digest(t))
		fw.Require(t, in.Says(t, "SET string altered", fw.OK))
		ns.AwaitAbsent(t, fw.Deployments, "new-follower")
	})
	fw.Step(t, "never follows again", func(t *testing.T) {
		in.Edit(t, "source: {cutover: null}")
		in.EraseStatus(t)
		ns.Delete(t, fw.ConfigMaps, "new-state")
		in.AwaitSource(t, v1alpha1.SourceCutOver)
		in.AwaitReady(t)
		fw.Require(t, in.Says(t, "SET string again GET", "^altered$"))
		fw.Require(t, fw.Absent(ns.Get(fw.Deployments, "new-follower")))
	})
}

func TestConversionToClusterAndBack(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	old := ns.CreateInstance(t, "old", fw.WithTLS)
	old.WriteSample(t, wire.Sample{FieldTTLs: true})
	fw.ExpectRefusal(t, ns.EditSpec(t, fw.Valkeys, old.Name, "arch: cluster"), "source.instanceName")
	sharded := ns.CreateInstance(t, "sharded", "arch: cluster", fw.OnePod, "source: {instanceName: old}")

	switchOver := func(t *testing.T, from, to *fw.Instance) {
		t.Helper()
		tally := from.StartTally(t)
		to.AwaitSource(t, v1alpha1.SourceFollowing)
		tally.AwaitWrites(t)
		to.CutOver(t)
		from.AwaitSource(t, v1alpha1.SourceSuperseded)
		tally.ExpectIn(t, to)
		from.AwaitWhole(t)
		to.ExpectDigest(t, from.Digest(t))
		fw.Require(t, isReadOnly(t, from))
	}
	fw.Step(t, "there", func(t *testing.T) { switchOver(t, old, sharded) })
	fw.Step(t, "the old side stays read-only in new pods", func(t *testing.T) {
		old.Change(t, fw.RestartSpec())
		fw.Require(t, isReadOnly(t, old))
	})
	fw.Step(t, "and back", func(t *testing.T) {
		fw.Require(t, sharded.Says(t, "DEL string", "^1$"))
		old.Edit(t, "source: {instanceName: sharded}")
		switchOver(t, sharded, old)
	})
	fw.Step(t, "a superseded instance opens on a person's word", func(t *testing.T) {
		sharded.Confirm(t, "open")
		sharded.AwaitSource(t, v1alpha1.SourceCutOver)
		sharded.AwaitReady(t)
		fw.Require(t, sharded.Says(t, "SET own 1", fw.OK))
	})
}

func TestStandbyOutlivesItsSource(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	old := ns.StartForeign(t, "old", fw.ForeignOptions{})
	server := old.Servers[0]
	digest := old.WriteSample(t, wire.Sample{SecondDatabase: true})
	in := ns.CreateInstance(t, "standby", fw.OnePod, old.SourceSpec())
	in.AwaitSource(t, v1alpha1.SourceFollowing)
	isKept := func() error { return fw.SameDigest(in.CopyDigest(t, digest), digest) }

	fw.Step(t, "that comes back empty", func(t *testing.T) {
		old.Kill(t, server)
		in.AwaitSource(t, v1alpha1.SourceDisconnected)
		old.StartEmpty(t, server)
		in.AwaitStalled(t, v1alpha1.ReasonSourceChanged, "the source is empty")
		fw.Require(t, isKept())
	})
	fw.Step(t, "or as a stranger", func(t *testing.T) {
		old.Write(t, "SET", "stranger", "1")
		in.ReplaceFollower(t)
		in.AwaitStalled(t, v1alpha1.ReasonSourceChanged, "restarted or been replaced")
		fw.Require(t, isKept())
	})
	fw.Step(t, "until a person's word, which counts once", func(t *testing.T) {
		in.Confirm(t, "copy")
		digest = old.Digest(t)
		in.ExpectCopy(t, digest)
		old.Kill(t, server)
		old.StartEmpty(t, server)
		in.AwaitStalled(t, v1alpha1.ReasonSourceChanged, "the source is empty")
		fw.Require(t, isKept())
	})
	fw.Step(t, "does not open when the source is merely removed", func(t *testing.T) {
		old.Kill(t, server)
		in.Edit(t, "source: null")
		in.AwaitStalled(t, v1alpha1.ReasonCutoverBlocked, "removed before a cutover")
		fw.Require(t, isReadOnly(t, in))
	})
	fw.Step(t, "nor by a safe cutover", func(t *testing.T) {
		in.Edit(t, old.SourceSpec(), fw.CutoverSafe)
		fw.Consistently(t, fw.FailureTimeout, "the standby to stay read-only", func() error { return isReadOnly(t, in) })
	})
	fw.Step(t, "but by force", func(t *testing.T) {
		ns.Plugin(t, "cutover", in.Name, "--force").Succeeds(t, "gave up a lag of [1-9]", "keep them stopped")
		in.ExpectDigest(t, digest)
		fw.Require(t, in.Says(t, "SET own 1", fw.OK))
	})
}

func TestSourceNeverReplacesOwnData(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	old := ns.StartForeign(t, "old", fw.ForeignOptions{})
	old.Write(t, "SET", "theirs", "1")
	in := ns.CreateInstance(t, "used", fw.OnePod, fw.WithStorage)
	in.AwaitWhole(t)
	fw.Require(t, in.Says(t, "SET ours 1", fw.OK))

	fw.Step(t, "without a person's word", func(t *testing.T) {
		in.Undisturbed(t, func() {
			in.Edit(t, old.SourceSpec())
			in.AwaitStalled(t, v1alpha1.ReasonInstanceHasData, "data of its own")
			in.Edit(t, "source: null")
			in.AwaitWhole(t)
		})
		in.Edit(t, old.SourceSpec())
		in.Confirm(t, "replace")
		in.ExpectCopy(t, old.Digest(t))
	})
	in.CutOver(t)
	fw.Require(t, in.Says(t, "SET later 1", fw.OK))
	digest := in.Digest(t)

	fw.Step(t, "when it is created again over its volumes", func(t *testing.T) {
		fw.DeleteInstance(t, in)
		in = ns.CreateInstance(t, "used", fw.OnePod, fw.WithStorage, old.SourceSpec(), fw.CutoverSafe)
		fw.Require(t, fw.Matches("the message", in.AwaitSource(t, v1alpha1.SourceCutOver).Message, "copied nothing"))
		in.ExpectDigest(t, digest)
	})
}

func TestSourceThatCannotBeHeld(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	old := ns.StartForeign(t, "old", fw.ForeignOptions{Password: "secret", Rules: fw.RulesToFollow, TLS: true})
	tally := old.StartTally(t)
	in := ns.CreateInstance(t, "new", fw.OnePod, old.SourceSpec(), fw.CutoverSafe, `source: {addresses: ["127.0.0.1:1"]}`)
	in.AwaitStalled(t, v1alpha1.ReasonSourceRefused, "cannot be reached.*spec.source.addresses")
	in.Edit(t, old.SourceSpec())
	in.AwaitStatus(t, "to wait for the writers", func(status v1alpha1.ValkeyStatus) error {
		if err := fw.IsInSourceState(status, v1alpha1.SourceFollowing); err != nil {
			return err
		}
		return errors.Join(fw.IsUnready(status), fw.Matches("the message", status.Source.Message, "stop the source's writers"))
	})
	tally.AwaitWrites(t)
	fw.Require(t, fw.Equal("the writer's errors", tally.Stop(t).Errors, 0))
	fw.Require(t, fw.Matches("the advice", in.AwaitSource(t, v1alpha1.SourceCutOver).Message, "still take writes"))
	tally.ExpectIn(t, in)
}

func TestSourceWithWhatTheInstanceCannotHold(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	old := ns.StartForeign(t, "old", fw.ForeignOptions{Config: []string{"enable-debug-command yes"}})
	old.WriteSample(t, wire.Sample{SecondDatabase: true})
	in := ns.CreateInstance(t, "new", "arch: cluster", fw.OnePod, fw.MemorySpec("64Mi"), old.SourceSpec())

	fw.Step(t, "a second database", func(t *testing.T) {
		in.AwaitStalled(t, v1alpha1.ReasonUnsupported, "database 3.*cluster-databases")
		old.Write(t, "DEBUG", "POPULATE", "2000", "bulk", "100000")
		old.Write(t, "EVAL", "redis.call('SELECT', 3) return redis.call('FLUSHDB')", "0")
	})
	fw.Step(t, "too much data", func(t *testing.T) {
		in.AwaitStalled(t, v1alpha1.ReasonDataDoesNotFit, `holds \d+ MiB.*limits.memory`)
		old.Write(t, "VADD", "vectors", "VALUES", "2", "1", "2", "element")
		old.Write(t, "EVAL", "for i = 0, 1999 do redis.call('DEL', 'bulk:' .. i) end return 1", "0")
	})
	fw.Step(t, "a module's type", func(t *testing.T) {
		in.AwaitStalled(t, v1alpha1.ReasonUnsupported, `"vectors".*vectorset`)
		fw.Require(t, in.IsClosed(t))
		old.Write(t, "DEL", "vectors")
		in.AwaitSource(t, v1alpha1.SourceFollowing)
	})
	fw.Step(t, "a command", func(t *testing.T) {
		old.Write(t, "VADD", "vectors", "VALUES", "2", "1", "2", "element")
		old.Write(t, "SET", "afterwards", "1")
		in.AwaitStalled(t, v1alpha1.ReasonUnsupported, "(?i)VADD")
		fw.Require(t, in.Says(t, "EXISTS afterwards", "^0$"))
		old.Write(t, "DEL", "vectors")
		in.Confirm(t, "copy")
		old.AwaitIn(t, in)
		in.CutOver(t)
		in.ExpectDigest(t, old.Digest(t))
	})
}
