package e2e

import (
	"errors"
	"testing"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestUpgrade(t *testing.T) {
	t.Parallel()
	forArchs(t, sampled(v1alpha1.ArchCluster), func(t *testing.T, arch v1alpha1.Arch) {
		in := newInstance(t, archSpec(arch), versionSpec(oldestVersion))
		seeded := in.seed(t)
		require(t, equal("the version", in.awaitReady(t).Version, oldestVersion))
		step(t, "upgrades, replicas first", func(t *testing.T) { upgrade(t, in, newestVersion) })
		in.ns.awaitEvent(t, v1alpha1.EventRiskyVersion, "Valkey 9.1.0 can lose a write")

		step(t, "does not go back", func(t *testing.T) {
			before, primaries := in.incarnations(t), in.primaries(t)
			in.underLedger(t, keepsAcknowledged, func() {
				in.edit(t, versionSpec(oldestVersion))
				in.awaitStalled(t, v1alpha1.ReasonDowngrade, "")
				require(t, in.notRestartedSince(t, before, primaries...))
				in.change(t, versionSpec(newestVersion))
			})
		})
		seeded.verify(t)
	})
}

func upgrade(t *testing.T, in *instance, version string) {
	t.Helper()
	var primary, replica string
	in.underLedger(t, keepsAcknowledged, func() {
		primary, replica = in.primary(t, 0), in.replica(t, 0)
		in.change(t, versionSpec(version))
	})
	started := func(pod string) int64 { return must(in.pod(pod))(t).CreationTimestamp.Unix() }
	require(t, errors.Join(
		equal("the version", in.get(t).Status.Version, version),
		in.allAnswer(t, in.defaultLogin(t), "INFO server", "valkey_version:"+version),
		equal("that the primary went before its replica", started(primary) < started(replica), false)))
}
