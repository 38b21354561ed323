//go:build sweep

package e2e

import (
	"errors"
	"testing"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// TestInteropPluginRelease stops the operator, so it is not parallel.
func TestInteropPluginRelease(t *testing.T) {
	ns, bystanders := newNamespace(t), newNamespace(t)
	store := ns.newBucket(t)
	require(t, ns.create(t, valkeySentinels, "watchers", "replicas: 1"))
	in, bystander := ns.createInstance(t, "cache", onePod, store.backupSpec()), bystanders.createInstance(t, "cache", onePod)
	ns.setPassword(t, "app-password", appPassword)
	in.createUser(t, "app", "passwordSecrets: [app-password]").awaitReady(t)
	in.createBackup(t, "kept", "deletionPolicy: Delete").awaitCompleted(t)
	bystander.awaitReady(t)
	held := map[string]kind{"cache": valkeys, "watchers": valkeySentinels, "app": valkeyUsers, "kept": valkeyBackups, "app-password": secrets}
	for name, k := range held {
		ns.awaitFinalizer(t, k, name, true)
	}
	const foreign = "e2e.valkeeper.dev/other"
	require(t, ns.patch(t, secrets, "app-password", "metadata: {finalizers: ["+v1alpha1.Finalizer+", "+foreign+"]}"))
	t.Cleanup(func() { require(t, ns.patch(t, secrets, "app-password", "metadata: {finalizers: null}")) })

	ns.plugin(t, "release").fails(t, "an operator still runs .*pod "+operatorNamespace+"/", "--force")
	stopOperator(t)
	ns.delete(t, valkeys, in.name)
	ns.plugin(t, "status", in.name).succeeds(t, "Problem +Deleting", "kubectl valkey release")
	ns.plugin(t, "release", "--dry-run", "-A").succeeds(t, "valkeys/cache in "+bystanders.name+" would be released\n")
	require(t, ns.hasFinalizer(valkeys, in.name, true))

	ns.plugin(t, "release").succeeds(t, "(?s)^secrets/app-password .*valkeyusers/app .*valkeybackups/kept .*valkeys/cache .* pending deletion.*valkeysentinels/watchers")
	ns.awaitAbsent(t, valkeys, in.name)
	delete(held, in.name)
	for name, k := range held {
		require(t, ns.hasFinalizer(k, name, false))
	}
	left := must(ns.get(secrets, "app-password"))(t).GetFinalizers()
	require(t, errors.Join(equal("whether the other finalizer stays", len(left) == 1 && left[0] == foreign, true), bystanders.hasFinalizer(valkeys, bystander.name, true)))
	ns.plugin(t, "release").succeeds(t, "nothing has the finalizer")
}
