package e2e

import (
	"errors"
	"io/fs"
	"os"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const (
	// previousArchive is made by `make e2e`, where the git history reaches the previous release.
	previousArchive = "../dist/valkeeper-previous.tar"
	previousImage   = "valkeeper.dev/valkeeper:previous"
	currentImage    = "valkeeper.dev/valkeeper:dev"
)

// veteran is an instance that the previous release made, with what it had before the upgrade.
type veteran struct {
	*instance
	defaultUser, app login
	digest           wire.Digest
	backup           backup
	before           incarnations
	writer           *ledger
}

// TestOperatorUpgrade is not parallel, because the Deployment would take the instances from the previous release.
func TestOperatorUpgrade(t *testing.T) {
	if _, err := os.Stat(previousArchive); errors.Is(err, fs.ErrNotExist) {
		const why = "there is no image of the previous release: `make e2e` builds it from the git history, which `git fetch --unshallow` completes"
		if os.Getenv("CI") != "" {
			t.Fatal(why)
		}
		t.Skip(why)
	}
	testCluster(t, "load", previousArchive)
	startCurrent := stopOperator(t)
	ns := newNamespace(t)
	previous := ns.runOperatorImage(t, previousImage, "", "--agent-image="+previousImage)

	data := map[v1alpha1.Arch]string{v1alpha1.ArchReplica: withStorage, v1alpha1.ArchFailover: memoryOnly, v1alpha1.ArchCluster: withStorage}
	veterans := map[v1alpha1.Arch]*veteran{}
	for _, arch := range architectures {
		veterans[arch] = &veteran{instance: ns.createInstance(t, string(arch), archSpec(arch), data[arch])}
	}
	store := ns.newBucket(t)
	forAll := func(name string, run func(*veteran, *testing.T)) {
		step(t, name, func(t *testing.T) {
			// t.Parallel would let only two of the three run at a time.
			var running sync.WaitGroup
			for arch, v := range veterans {
				running.Go(func() { t.Run(string(arch), func(t *testing.T) { run(v, t) }) })
			}
			running.Wait()
		})
	}

	forAll("the previous release makes users and a backup", func(v *veteran, t *testing.T) { v.furnish(t, store) })
	previous.stop()
	startCurrent()
	forAll("the upgrade disturbs nothing", (*veteran).expectUndisturbed)
	forAll("old and new agents take over from each other", (*veteran).mixAgents)
	forAll("the old backup restores", (*veteran).restore)
}

func (v *veteran) furnish(t *testing.T, store bucket) {
	app := v.createUser(t, v.name+"-app")
	v.digest = v.writeSample(t, wire.Sample{FieldTTLs: true})
	v.backup = v.createBackup(t, v.name+"-old", store.s3Spec())
	v.backup.awaitCompleted(t)
	v.defaultUser, v.app = v.defaultLogin(t), app.awaitReady(t)

	v.before = incarnations{}
	all := v.incarnations(t)
	for _, pod := range v.serverPods(t) {
		v.expectAgent(t, pod.Name, previousImage)
		v.before[pod.Name] = all[pod.Name]
	}
	v.writer = v.startLedger(t, keepsAcknowledged)
}

func (v *veteran) expectUndisturbed(t *testing.T) {
	// Only the new operator can have written the templates and admitted this user, so it has been through the instance.
	newcomer := v.createUser(t, v.name+"-newcomer").awaitReady(t)
	eventually(t, "the pod templates to name the new agent", func() error {
		var errs []error
		options := metav1.ListOptions{LabelSelector: v1alpha1.LabelInstance + "=" + v.name}
		for _, set := range must(kube.AppsV1().StatefulSets(v.ns.name).List(ctx, options))(t).Items {
			errs = append(errs, equal("the agent of "+set.Name, set.Spec.Template.Spec.InitContainers[0].Image, currentImage))
		}
		return errors.Join(errs...)
	})
	v.awaitWhole(t)
	var names []string
	for name := range v.before {
		names = append(names, name)
	}
	consistently(t, failureTimeout, "no pod to restart", func() error { return v.notRestartedSince(t, v.before, names...) })
	v.expectLogins(t, v.defaultUser, v.app, newcomer)
	v.writer.verify(t)
}

// mixAgents kills each server once, so that neither meets kubelet's back-off. A restart keeps the pod's agent.
func (v *veteran) mixAgents(t *testing.T) {
	old, renewed := v.primary(t, 0), v.replica(t, 0)
	replaced := []string{renewed}
	if valkey := v.get(t); valkey.Spec.Arch == v1alpha1.ArchFailover {
		replaced = append(replaced, sentinelPods(valkey)[0])
	}
	v.underLedger(t, keepsAcknowledged, func() {
		v.deletePods(t, gracefully, replaced...)
		v.awaitWhole(t)
		v.promote(t, renewed)
		v.promote(t, old)
	})
	for _, pod := range []string{old, renewed} {
		// A cluster may have spread its primaries meanwhile.
		if v.primary(t, 0) != pod {
			v.promote(t, pod)
		}
		failPrimary(t, v.instance, serverKilled)
	}
	v.expectAgent(t, old, previousImage)
	for _, pod := range replaced {
		v.expectAgent(t, pod, currentImage)
	}
	v.expectLogins(t, v.defaultUser, v.app)
}

func (v *veteran) restore(t *testing.T) {
	// One member a shard is quickest, and Sentinels have no part in a restore.
	spec := []string{onePod, v.backup.restoreSpec()}
	if arch := v.arch(t); arch == v1alpha1.ArchCluster {
		spec = append(spec, archSpec(arch))
	}
	v.ns.createInstance(t, v.name+"-restored", spec...).expectDigest(t, v.digest)
}

func (v *veteran) expectAgent(t *testing.T, pod, image string) {
	t.Helper()
	require(t, equal("the agent of "+pod, must(v.pod(pod))(t).Spec.InitContainers[0].Image, image))
}

func (v *veteran) expectLogins(t *testing.T, logins ...login) {
	t.Helper()
	for _, who := range logins {
		require(t, v.allAnswer(t, who, "PING", pong))
	}
}
