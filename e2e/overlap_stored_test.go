//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The tests of this file are about what is stored being trusted over what runs.

func TestOverlapStoredObjectsArePutBack(t *testing.T) {
	stopOperator(t)
	ns := newNamespace(t)
	operator := ns.runOperator(t, "")
	// Each case has a new operator, which remembers nothing.
	meanwhile := func(change func()) {
		operator.stop()
		change()
		operator = ns.runOperator(t, "")
	}
	in := ns.createInstance(t, "cache", "arch: cluster", memorySpec("256Mi"))
	seeded := dataset{in: in, prefix: "big:", count: 6000, size: 4000}.write(t)

	step(t, "from before a scale-out", func(t *testing.T) {
		old := []saved{ns.save(t, configMaps, "cache-state"), ns.save(t, secrets, "cache-internal"), ns.save(t, secrets, "cache-config")}
		reshard(t, in, 4)
		meanwhile(func() {
			ns.putBack(t, old...)
			in.edit(t, "shards: null")
		})
		in.awaitWhole(t)
		seeded.verify(t)
		checkShards(t, in, 3)
	})
	step(t, "not at all, under a held spec", func(t *testing.T) {
		in.edit(t, "config: {maxmemory: 3mb}")
		in.awaitStalled(t, v1alpha1.ReasonDataDoesNotFit, "")
		meanwhile(func() {
			ns.delete(t, configMaps, "cache-state")
			in.eraseStatus(t)
		})
		in.awaitStalled(t, v1alpha1.ReasonDataDoesNotFit, "")
		require(t, in.allAnswer(t, in.defaultLogin(t), "INFO memory", "maxmemory_human:180.00M"))
		in.change(t, "config: null")
	})
	step(t, "from before a key rotation", func(t *testing.T) {
		old := []saved{ns.save(t, secrets, "cache-internal"), ns.save(t, secrets, "cache-config")}
		keys := string(ns.secret(t, "cache-internal")["keys"])
		rotated := func() error {
			now := string(ns.secret(t, "cache-internal")["keys"])
			return errors.Join(equal("that the key is the old one", now == keys, false), equal("the number of keys", len(strings.Fields(now)), 1))
		}
		ns.annotate(t, valkeys, in.name, v1alpha1.AnnotationRotateInternalPasswords, "once")
		eventually(t, "the rotation to finish", rotated)
		in.awaitWhole(t)
		before := in.incarnations(t)
		in.underLedger(t, keepsAcknowledged, func() {
			meanwhile(func() {
				ns.putBack(t, old...)
				in.eraseStatus(t)
			})
			eventually(t, "the key that was put back to be rotated out again", rotated)
		})
		require(t, in.notRestartedSince(t, before))
	})
	seeded.verify(t)
}

func TestOverlapRetainedVolumesAreServedWhole(t *testing.T) {
	t.Parallel()
	for was, other := range map[v1alpha1.Arch]v1alpha1.Arch{v1alpha1.ArchCluster: v1alpha1.ArchReplica, v1alpha1.ArchReplica: v1alpha1.ArchCluster} {
		t.Run(string(was), func(t *testing.T) {
			t.Parallel()
			in := newInstance(t, archSpec(was), onePod, withStorage)
			seeded := in.seed(t)
			deleteInstance(t, in)
			in.ns.createInstance(t, in.name, archSpec(other), onePod, withStorage).awaitStalled(t, v1alpha1.ReasonRetainedData, "create it with arch: "+string(was))
			deleteInstance(t, in)
			in.ns.createInstance(t, in.name, archSpec(was), onePod, withStorage).awaitWhole(t)
			seeded.verify(t)
			if was != v1alpha1.ArchCluster {
				return
			}

			deleteInstance(t, in)
			in.ns.delete(t, claims, claimOf("cache-2-0"))
			in.ns.awaitAbsent(t, claims, claimOf("cache-2-0"))
			in.ns.createInstance(t, in.name, archSpec(was), onePod, withStorage).awaitStalled(t, v1alpha1.ReasonRetainedData, "slots 10923-16383")
			in.acceptDataLoss(t)
			in.ns.awaitEvent(t, v1alpha1.EventDataLost, "slots 10923-16383")
		})
	}
}

func TestOverlapCopyOfANamespaceIsAClusterOfItsOwn(t *testing.T) {
	t.Parallel()
	spec := []string{"arch: cluster", onePod, withStorage, "config: {appendfsync: always}"}
	original := newInstance(t, spec...)
	seeded, ns := original.seed(t), newNamespace(t)
	for _, pod := range original.memberNames(t) {
		copyVolume(t, original, ns, pod)
	}

	var copied *instance
	original.underLedger(t, neverFails, func() {
		for _, name := range []string{"cache-internal", "cache-config"} {
			ns.createCopy(t, original.ns.save(t, secrets, name))
		}
		ns.createCopy(t, original.ns.save(t, configMaps, "cache-state"))
		// The pods start on the original's bundle, before the operator knows of them.
		for shard := range 3 {
			ns.createCopy(t, original.ns.save(t, statefulSets, fmt.Sprint("cache-", shard)))
		}
		eventually(t, "a pod of the copy to run", func() error {
			_, err := (&instance{ns: ns}).shell("cache-0-0", "true")
			return err
		})
		copied = ns.createInstance(t, "cache", spec...)
		copied.awaitWhole(t)
	})

	inCopy := seeded
	inCopy.in = copied
	inCopy.verify(t)
	own := dataset{in: copied, prefix: "copy:", count: 100}.write(t)
	own.in = original
	require(t, equal("the number of the copy's keys that the original lacks", own.missing(t), own.count))
	seeded.verify(t)
	for in, other := range map[*instance]*instance{original: copied, copied: original} {
		for _, pod := range in.memberNames(t) {
			conf := must(in.shell(pod, "cat /data/nodes.conf"))(t)
			for _, stranger := range other.memberNames(t) {
				require(t, equal("that "+pod+" knows a node of "+other.ns.name, strings.Contains(conf, " "+other.ns.serviceIP(t, stranger)+":"), false))
			}
		}
	}
	require(t, equal("that both have one key", string(ns.secret(t, "cache-internal")["keys"]) == string(original.ns.secret(t, "cache-internal")["keys"]), false))
}

// copyVolume gives the namespace a claim with the files that a running member has.
func copyVolume(t *testing.T, from *instance, to *namespace, pod string) {
	t.Helper()
	claim := from.ns.save(t, claims, claimOf(pod))
	delete(claim.object.Object["spec"].(map[string]any), "volumeName")
	claim.object.SetAnnotations(nil) // They say that it is bound.
	to.createCopy(t, claim)
	require(t, to.create(t, pods, "filler", fmt.Sprintf(`{terminationGracePeriodSeconds: 0, volumes: [{name: data, persistentVolumeClaim: {claimName: %s}}],
  containers: [{name: valkey, image: %q, command: [sleep, "600"], volumeMounts: [{name: data, mountPath: /data}], securityContext: %s}]}`,
		claimOf(pod), image(newestVersion), strings.Replace(restrictedContainer, "65532", "999", 1))))
	eventually(t, "the volume to be mounted", func() error { return podReady(must((&instance{ns: to}).pod("filler"))(t)) })
	files := must(from.shell(pod, "cd /data && tar c *"))(t)
	must(kubectlWithInput(files, "exec", "--stdin", "--namespace", to.name, "filler", "--", "tar", "x", "-C", "/data"))(t)
	to.delete(t, pods, "filler")
	to.awaitAbsent(t, pods, "filler")
}

func TestOverlapDeletedClaimIsCarriedOver(t *testing.T) {
	t.Parallel()
	in := newInstance(t, onePod, withStorage)
	seeded := in.seed(t)
	in.underLedger(t, keepsAcknowledged, func() {
		in.ns.awaitReplacement(t, claims, claimOf("cache-0-0"), func() {
			in.ns.delete(t, claims, claimOf("cache-0-0"))
			in.edit(t, restartSpec())
		})
	})
	seeded.verify(t)
	require(t, equal("the type of the Event", in.ns.awaitEvent(t, v1alpha1.EventClaimDeleted, "cache-0-0").Type, "Warning"))
	in.ns.awaitAbsent(t, claims, claimOf("cache-0-1"))
}

func TestOverlapOrphanedInstanceGoesOnServing(t *testing.T) {
	t.Parallel()
	in := newInstance(t)
	seeded, before := in.seed(t), in.incarnations(t)
	app := in.ns.client(t).newLedger(in.service(t, in.createUser(t, "app").awaitReady(t)), neverFails)
	app.spec.Redial = true
	app.start(t).awaitWrites(t)

	require(t, in.ns.objects(valkeys).Delete(ctx, in.name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	in.ns.awaitAbsent(t, valkeys, in.name)
	consistently(t, failureTimeout, "clients to be served", func() error { return equal("the last error", app.progress(t).LastError, "") })
	app.verify(t)

	in.ns.createInstance(t, in.name).awaitWhole(t)
	seeded.verify(t)
	require(t, in.notRestartedSince(t, before))
}
