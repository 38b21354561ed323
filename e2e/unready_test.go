package e2e

import (
	"errors"
	"fmt"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// noNodeFits is how the scheduler begins its reason.
const noNodeFits = "nodes are available"

func TestUnschedulableMember(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	label := "e2e.valkeeper.dev/" + ns.Name
	fw.LabelNode(t, fw.Workers[0], label)
	fw.LabelNode(t, fw.Workers[1], label)
	in := ns.CreateInstance(t, "cache", fmt.Sprintf(`
replicasPerShard: 2
podTemplate:
  spec:
    nodeSelector: {%s: "true"}
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {%s: cache}}}`, label, v1alpha1.LabelInstance))

	in.AwaitStatus(t, "to report two of three", func(status v1alpha1.ValkeyStatus) error {
		return errors.Join(
			fw.IsUnready(status),
			fw.Equal("the ready members", status.ReadyMembers, 2),
			fw.Equal("the desired members", status.DesiredMembers, 3),
			fw.Matches("the message", status.Message, noNodeFits))
	})
	fw.LabelNode(t, fw.Workers[2], label)
	fw.Require(t, fw.Equal("the ready members", in.AwaitReady(t).ReadyMembers, 3))
}

func TestImageThatCannotBePulled(t *testing.T) {
	t.Parallel()
	in := fw.NewNamespace(t).CreateInstance(t, "cache", fw.AbsentImage)
	in.AwaitUnready(t, "(?i)pull")
	in.Change(t, fw.VersionSpec(fw.NewestVersion))
}

func TestVolumeThatCannotBind(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	in := ns.CreateInstance(t, "cache", fw.WithStorage, "storage: {storageClassName: "+ns.Name+"}")
	in.AwaitUnready(t, "(?i)PersistentVolumeClaim|StorageClass|volume")
	fw.CreateFixedStorageClass(t, ns.Name)
	in.AwaitReady(t)
}

func TestInstanceThatNeverStartsHoldsNothing(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	ns.SetPassword(t, "app", "app-password")
	in := ns.CreateInstance(t, "cache", fw.Nowhere)
	other := ns.CreateInstance(t, "other", "arch: cluster", fw.Nowhere)
	app := in.CreateUser(t, "app", "passwordSecrets: [app]")

	in.AwaitUnready(t, noNodeFits)
	app.Await(t, v1alpha1.UserPending, v1alpha1.ReasonInstanceNotReady, "")
	fw.Require(t, errors.Join(
		ns.HasFinalizer(fw.Valkeys, in.Name, false),
		ns.HasFinalizer(fw.ValkeyUsers, app.Name, false),
		ns.HasFinalizer(fw.Secrets, "app", false)))

	other.AwaitUnready(t, noNodeFits)
	fw.DeleteInstance(t, other)
	ns.StartDeletion(t)
	ns.AwaitDeletion(t)
}

func TestNameConflict(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	fw.Require(t, ns.Create(t, fw.Services, "cache", "ports: [{port: 80}]"))
	theirs := fw.Must(ns.Get(fw.Services, "cache"))(t).GetResourceVersion()

	in := ns.CreateInstance(t, "cache", fw.OnePod)
	in.AwaitStalled(t, v1alpha1.ReasonNameConflict, "cache")
	fw.Require(t, fw.Equal("the version of the Service", fw.Must(ns.Get(fw.Services, "cache"))(t).GetResourceVersion(), theirs))

	ns.Delete(t, fw.Services, "cache")
	in.AwaitReady(t)
}
