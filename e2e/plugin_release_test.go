//go:build sweep

package e2e

import (
	"errors"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// TestInteropPluginRelease stops the operator, so it is not parallel.
func TestInteropPluginRelease(t *testing.T) {
	ns, bystanders := fw.NewNamespace(t), fw.NewNamespace(t)
	store := ns.NewBucket(t)
	fw.Require(t, ns.Create(t, fw.ValkeySentinels, "watchers", "replicas: 1"))
	in, bystander := ns.CreateInstance(t, "cache", fw.OnePod, store.BackupSpec()), bystanders.CreateInstance(t, "cache", fw.OnePod)
	ns.SetPassword(t, "app-password", appPassword)
	in.CreateUser(t, "app", "passwordSecrets: [app-password]").AwaitReady(t)
	in.CreateBackup(t, "kept", "deletionPolicy: Delete").AwaitCompleted(t)
	bystander.AwaitReady(t)
	held := map[string]fw.Kind{"cache": fw.Valkeys, "watchers": fw.ValkeySentinels, "app": fw.ValkeyUsers, "kept": fw.ValkeyBackups, "app-password": fw.Secrets}
	for name, k := range held {
		ns.AwaitFinalizer(t, k, name, true)
	}
	const foreign = "e2e.valkeeper.dev/other"
	fw.Require(t, ns.Patch(t, fw.Secrets, "app-password", "metadata: {finalizers: ["+v1alpha1.Finalizer+", "+foreign+"]}"))
	t.Cleanup(func() { fw.Require(t, ns.Patch(t, fw.Secrets, "app-password", "metadata: {finalizers: null}")) })

	ns.Plugin(t, "release").Fails(t, "an operator still runs .*pod "+fw.OperatorNamespace+"/", "--force")
	fw.StopOperator(t)
	ns.Delete(t, fw.Valkeys, in.Name)
	ns.Plugin(t, "status", in.Name).Succeeds(t, "Problem +Deleting", "kubectl valkey release")
	ns.Plugin(t, "release", "--dry-run", "-A").Succeeds(t, "valkeys/cache in "+bystanders.Name+" would be released\n")
	fw.Require(t, ns.HasFinalizer(fw.Valkeys, in.Name, true))

	ns.Plugin(t, "release").Succeeds(t, "(?s)^secrets/app-password .*valkeyusers/app .*valkeybackups/kept .*valkeys/cache .* pending deletion.*valkeysentinels/watchers")
	ns.AwaitAbsent(t, fw.Valkeys, in.Name)
	delete(held, in.Name)
	for name, k := range held {
		fw.Require(t, ns.HasFinalizer(k, name, false))
	}
	left := fw.Must(ns.Get(fw.Secrets, "app-password"))(t).GetFinalizers()
	fw.Require(t, errors.Join(fw.Equal("whether the other finalizer stays", len(left) == 1 && left[0] == foreign, true), bystanders.HasFinalizer(fw.Valkeys, bystander.Name, true)))
	ns.Plugin(t, "release").Succeeds(t, "nothing has the finalizer")
}
