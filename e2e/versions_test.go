package e2e

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestUpgrade(t *testing.T) {
	t.Parallel()
	forEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := newInstance(t, archSpec(arch), versionSpec(oldestVersion))
		seeded := in.seed(t)
		exerciseVersion(t, in, oldestVersion)
		step(t, "upgrades, replicas first", func(t *testing.T) { upgrade(t, in, newestVersion) })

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

// internalDenial leaves out failed logins, which another instance causes when it tries a pod IP that was once its own.
var internalDenial = regexp.MustCompile(`reason (command|key|channel) context \S+ object \S+ username valkeeper-\S+`)

// exerciseVersion goes through what differs between releases: failing over, handing over and moving slots.
func exerciseVersion(t *testing.T, in *instance, version string) {
	t.Helper()
	require(t, equal("the version", in.awaitReady(t).Version, version))
	step(t, "fails over", func(t *testing.T) { failPrimary(t, in, serverKilled) })
	step(t, "hands over", func(t *testing.T) {
		in.underLedger(t, keepsAcknowledged, func() { in.promote(t, in.replica(t, 0)) })
	})
	if in.arch(t) == v1alpha1.ArchCluster {
		step(t, "reshards", func(t *testing.T) {
			reshard(t, in, 4)
			reshard(t, in, 3)
		})
	}
	step(t, "denies its internal accounts nothing", func(t *testing.T) {
		admin := in.admin(t)
		for _, pod := range in.memberNames(t) {
			log := strings.Join(must(in.ask(t, admin, pod, "ACL", "LOG"))(t), " ")
			if denial := internalDenial.FindString(log); denial != "" {
				t.Errorf("the ACL log of %s has: %s", pod, denial)
			}
		}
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
