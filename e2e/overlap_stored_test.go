//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The tests of this file are about what is stored being trusted over what runs.

func TestOverlapStoredObjectsArePutBack(t *testing.T) {
	fw.StopOperator(t)
	ns := fw.NewNamespace(t)
	operator := ns.RunOperator(t, "")
	// Each case has a new operator, which remembers nothing.
	meanwhile := func(change func()) {
		operator.Stop()
		change()
		operator = ns.RunOperator(t, "")
	}
	in := ns.CreateInstance(t, "cache", "arch: cluster", fw.MemorySpec("256Mi"))
	seeded := fw.Dataset{Instance: in, Prefix: "big:", Count: 6000, Size: 4000}.Write(t)

	fw.Step(t, "from before a scale-out", func(t *testing.T) {
		old := []fw.Saved{ns.Save(t, fw.ConfigMaps, "cache-state"), ns.Save(t, fw.Secrets, "cache-internal"), ns.Save(t, fw.Secrets, "cache-config")}
		reshard(t, in, 4)
		meanwhile(func() {
			ns.PutBack(t, old...)
			in.Edit(t, "shards: null")
		})
		in.AwaitWhole(t)
		seeded.Verify(t)
		checkShards(t, in, 3)
	})
	fw.Step(t, "not at all, under a held spec", func(t *testing.T) {
		in.Edit(t, "config: {maxmemory: 3mb}")
		in.AwaitStalled(t, v1alpha1.ReasonDataDoesNotFit, "")
		meanwhile(func() {
			ns.Delete(t, fw.ConfigMaps, "cache-state")
			in.EraseStatus(t)
		})
		in.AwaitStalled(t, v1alpha1.ReasonDataDoesNotFit, "")
		fw.Require(t, in.AllAnswer(t, in.DefaultLogin(t), "INFO memory", "maxmemory_human:180.00M"))
		in.Change(t, "config: null")
	})
	fw.Step(t, "from before a key rotation", func(t *testing.T) {
		old := []fw.Saved{ns.Save(t, fw.Secrets, "cache-internal"), ns.Save(t, fw.Secrets, "cache-config")}
		keys := string(ns.Secret(t, "cache-internal")["keys"])
		rotated := func() error {
			now := string(ns.Secret(t, "cache-internal")["keys"])
			return errors.Join(fw.Equal("that the key is the old one", now == keys, false), fw.Equal("the number of keys", len(strings.Fields(now)), 1))
		}
		ns.Annotate(t, fw.Valkeys, in.Name, v1alpha1.AnnotationRotateInternalPasswords, "once")
		fw.Eventually(t, "the rotation to finish", rotated)
		in.AwaitWhole(t)
		before := in.Incarnations(t)
		in.UnderLedger(t, fw.KeepsAcknowledged, func() {
			meanwhile(func() {
				ns.PutBack(t, old...)
				in.EraseStatus(t)
			})
			fw.Eventually(t, "the key that was put back to be rotated out again", rotated)
		})
		fw.Require(t, in.NotRestartedSince(t, before))
	})
	seeded.Verify(t)
}

func TestOverlapRetainedVolumesAreServedWhole(t *testing.T) {
	t.Parallel()
	for was, other := range map[v1alpha1.Arch]v1alpha1.Arch{v1alpha1.ArchCluster: v1alpha1.ArchReplica, v1alpha1.ArchReplica: v1alpha1.ArchCluster} {
		t.Run(string(was), func(t *testing.T) {
			t.Parallel()
			in := fw.NewInstance(t, fw.ArchSpec(was), fw.OnePod, fw.WithStorage)
			seeded := in.Seed(t)
			fw.DeleteInstance(t, in)
			in.NS.CreateInstance(t, in.Name, fw.ArchSpec(other), fw.OnePod, fw.WithStorage).AwaitStalled(t, v1alpha1.ReasonRetainedData, "create it with arch: "+string(was))
			fw.DeleteInstance(t, in)
			in.NS.CreateInstance(t, in.Name, fw.ArchSpec(was), fw.OnePod, fw.WithStorage).AwaitWhole(t)
			seeded.Verify(t)
			if was != v1alpha1.ArchCluster {
				return
			}

			fw.DeleteInstance(t, in)
			in.NS.Delete(t, fw.Claims, fw.ClaimOf("cache-2-0"))
			in.NS.AwaitAbsent(t, fw.Claims, fw.ClaimOf("cache-2-0"))
			in.NS.CreateInstance(t, in.Name, fw.ArchSpec(was), fw.OnePod, fw.WithStorage).AwaitStalled(t, v1alpha1.ReasonRetainedData, "slots 10923-16383")
			in.AcceptDataLoss(t)
			in.NS.AwaitEvent(t, v1alpha1.EventDataLost, "slots 10923-16383")
		})
	}
}

func TestOverlapCopyOfANamespaceIsAClusterOfItsOwn(t *testing.T) {
	t.Parallel()
	spec := []string{"arch: cluster", fw.OnePod, fw.WithStorage, "config: {appendfsync: always}"}
	original := fw.NewInstance(t, spec...)
	seeded, ns := original.Seed(t), fw.NewNamespace(t)
	for _, pod := range original.MemberNames(t) {
		copyVolume(t, original, ns, pod)
	}

	var copied *fw.Instance
	original.UnderLedger(t, fw.NeverFails, func() {
		for _, name := range []string{"cache-internal", "cache-config"} {
			ns.CreateCopy(t, original.NS.Save(t, fw.Secrets, name))
		}
		ns.CreateCopy(t, original.NS.Save(t, fw.ConfigMaps, "cache-state"))
		// The pods start on the original's bundle, before the operator knows of them.
		for shard := range 3 {
			ns.CreateCopy(t, original.NS.Save(t, fw.StatefulSets, fmt.Sprint("cache-", shard)))
		}
		fw.Eventually(t, "a pod of the copy to run", func() error {
			_, err := (&fw.Instance{NS: ns}).Shell("cache-0-0", "true")
			return err
		})
		copied = ns.CreateInstance(t, "cache", spec...)
		copied.AwaitWhole(t)
	})

	inCopy := seeded
	inCopy.Instance = copied
	inCopy.Verify(t)
	own := fw.Dataset{Instance: copied, Prefix: "copy:", Count: 100}.Write(t)
	own.Instance = original
	fw.Require(t, fw.Equal("the number of the copy's keys that the original lacks", own.Missing(t), own.Count))
	seeded.Verify(t)
	for in, other := range map[*fw.Instance]*fw.Instance{original: copied, copied: original} {
		for _, pod := range in.MemberNames(t) {
			conf := fw.Must(in.Shell(pod, "cat /data/nodes.conf"))(t)
			for _, stranger := range other.MemberNames(t) {
				fw.Require(t, fw.Equal("that "+pod+" knows a node of "+other.NS.Name, strings.Contains(conf, " "+other.NS.ServiceIP(t, stranger)+":"), false))
			}
		}
	}
	fw.Require(t, fw.Equal("that both have one key", string(ns.Secret(t, "cache-internal")["keys"]) == string(original.NS.Secret(t, "cache-internal")["keys"]), false))
}

// copyVolume gives the namespace a claim with the files that a running member has.
func copyVolume(t *testing.T, from *fw.Instance, to *fw.Namespace, pod string) {
	t.Helper()
	claim := from.NS.Save(t, fw.Claims, fw.ClaimOf(pod))
	delete(claim.Object.Object["spec"].(map[string]any), "volumeName")
	claim.Object.SetAnnotations(nil) // They say that it is bound.
	to.CreateCopy(t, claim)
	fw.Require(t, to.Create(t, fw.Pods, "filler", fmt.Sprintf(`{terminationGracePeriodSeconds: 0, volumes: [{name: data, persistentVolumeClaim: {claimName: %s}}],
  containers: [{name: valkey, image: %q, command: [sleep, "600"], volumeMounts: [{name: data, mountPath: /data}], securityContext: %s}]}`,
		fw.ClaimOf(pod), fw.Image(fw.NewestVersion), strings.Replace(fw.RestrictedContainer, "65532", "999", 1))))
	fw.Eventually(t, "the volume to be mounted", func() error { return fw.PodReady(fw.Must((&fw.Instance{NS: to}).Pod("filler"))(t)) })
	files := fw.Must(from.Shell(pod, "cd /data && tar c *"))(t)
	fw.Must(fw.KubectlWithInput(files, "exec", "--stdin", "--namespace", to.Name, "filler", "--", "tar", "x", "-C", "/data"))(t)
	to.Delete(t, fw.Pods, "filler")
	to.AwaitAbsent(t, fw.Pods, "filler")
}

func TestOverlapDeletedClaimIsCarriedOver(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, fw.OnePod, fw.WithStorage)
	seeded := in.Seed(t)
	in.UnderLedger(t, fw.KeepsAcknowledged, func() {
		in.NS.AwaitReplacement(t, fw.Claims, fw.ClaimOf("cache-0-0"), func() {
			in.NS.Delete(t, fw.Claims, fw.ClaimOf("cache-0-0"))
			in.Edit(t, fw.RestartSpec())
		})
	})
	seeded.Verify(t)
	fw.Require(t, fw.Equal("the type of the Event", in.NS.AwaitEvent(t, v1alpha1.EventClaimDeleted, "cache-0-0").Type, "Warning"))
	in.NS.AwaitAbsent(t, fw.Claims, fw.ClaimOf("cache-0-1"))
}

func TestOverlapOrphanedInstanceGoesOnServing(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t)
	seeded, before := in.Seed(t), in.Incarnations(t)
	app := in.NS.Client(t).NewLedger(in.Service(t, in.CreateUser(t, "app").AwaitReady(t)), fw.NeverFails)
	app.Spec.Redial = true
	app.Start(t).AwaitWrites(t)

	fw.Require(t, in.NS.Objects(fw.Valkeys).Delete(ctx, in.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	in.NS.AwaitAbsent(t, fw.Valkeys, in.Name)
	fw.Consistently(t, fw.FailureTimeout, "clients to be served", func() error { return fw.Equal("the last error", app.Progress(t).LastError, "") })
	app.Verify(t)

	in.NS.CreateInstance(t, in.Name).AwaitWhole(t)
	seeded.Verify(t)
	fw.Require(t, in.NotRestartedSince(t, before))
}
