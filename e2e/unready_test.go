package e2e

import (
	"errors"
	"fmt"
	"testing"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// noNodeFits is how the scheduler begins its reason.
const noNodeFits = "nodes are available"

func TestUnschedulableMember(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	label := "e2e.valkeeper.dev/" + ns.name
	labelNode(t, workers[0], label)
	labelNode(t, workers[1], label)
	in := ns.createInstance(t, "cache", fmt.Sprintf(`
replicasPerShard: 2
podTemplate:
  spec:
    nodeSelector: {%s: "true"}
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {%s: cache}}}`, label, v1alpha1.LabelInstance))

	in.awaitStatus(t, "to report two of three", func(status v1alpha1.ValkeyStatus) error {
		return errors.Join(
			isUnready(status),
			equal("the ready members", status.ReadyMembers, 2),
			equal("the desired members", status.DesiredMembers, 3),
			matches("the message", status.Message, noNodeFits))
	})
	labelNode(t, workers[2], label)
	require(t, equal("the ready members", in.awaitReady(t).ReadyMembers, 3))
}

func TestImageThatCannotBePulled(t *testing.T) {
	t.Parallel()
	in := newNamespace(t).createInstance(t, "cache", absentImage)
	in.awaitUnready(t, "(?i)pull")
	in.change(t, versionSpec(newestVersion))
}

func TestVolumeThatCannotBind(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	in := ns.createInstance(t, "cache", withStorage, "storage: {storageClassName: "+ns.name+"}")
	in.awaitUnready(t, "(?i)PersistentVolumeClaim|StorageClass|volume")
	createFixedStorageClass(t, ns.name)
	in.awaitReady(t)
}

func TestInstanceThatNeverStartsHoldsNothing(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.setPassword(t, "app", "app-password")
	in := ns.createInstance(t, "cache", nowhere)
	other := ns.createInstance(t, "other", "arch: cluster", nowhere)
	app := in.createUser(t, "app", "passwordSecrets: [app]")

	in.awaitUnready(t, noNodeFits)
	app.await(t, v1alpha1.UserPending, v1alpha1.ReasonInstanceNotReady, "")
	require(t, errors.Join(
		ns.hasFinalizer(valkeys, in.name, false),
		ns.hasFinalizer(valkeyUsers, app.name, false),
		ns.hasFinalizer(secrets, "app", false)))

	other.awaitUnready(t, noNodeFits)
	deleteInstance(t, other)
	ns.startDeletion(t)
	ns.awaitDeletion(t)
}

func TestNameConflict(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	require(t, ns.create(t, services, "cache", "ports: [{port: 80}]"))
	theirs := must(ns.get(services, "cache"))(t).GetResourceVersion()

	in := ns.createInstance(t, "cache", onePod)
	in.awaitStalled(t, v1alpha1.ReasonNameConflict, "cache")
	require(t, equal("the version of the Service", must(ns.get(services, "cache"))(t).GetResourceVersion(), theirs))

	ns.delete(t, services, "cache")
	in.awaitReady(t)
}
