package e2e

import (
	"errors"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestUpgrade(t *testing.T) {
	t.Parallel()
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch), fw.VersionSpec(fw.OldestVersion))
		seeded := in.Seed(t)
		fw.Require(t, fw.Equal("the version", in.AwaitReady(t).Version, fw.OldestVersion))
		fw.Step(t, "upgrades, replicas first", func(t *testing.T) { upgrade(t, in, fw.NewestVersion) })
		in.NS.AwaitEvent(t, v1alpha1.EventRiskyVersion, "Valkey 9.1.0 can lose a write")

		fw.Step(t, "does not go back", func(t *testing.T) {
			before, primaries := in.Incarnations(t), in.Primaries(t)
			in.UnderLedger(t, fw.KeepsAcknowledged, func() {
				in.Edit(t, fw.VersionSpec(fw.OldestVersion))
				in.AwaitStalled(t, v1alpha1.ReasonDowngrade, "")
				fw.Require(t, in.NotRestartedSince(t, before, primaries...))
				in.Change(t, fw.VersionSpec(fw.NewestVersion))
			})
		})
		seeded.Verify(t)
	})
}

func upgrade(t *testing.T, in *fw.Instance, version string) {
	t.Helper()
	var primary, replica string
	in.UnderLedger(t, fw.KeepsAcknowledged, func() {
		primary, replica = in.Primary(t, 0), in.Replica(t, 0)
		in.Change(t, fw.VersionSpec(version))
	})
	started := func(pod string) int64 { return fw.Must(in.Pod(pod))(t).CreationTimestamp.Unix() }
	fw.Require(t, errors.Join(
		fw.Equal("the version", in.Get(t).Status.Version, version),
		in.AllAnswer(t, in.DefaultLogin(t), "INFO server", "valkey_version:"+version),
		fw.Equal("that the primary went before its replica", started(primary) < started(replica), false)))
}
