package e2e

import (
	"errors"
	"io/fs"
	"os"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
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
	*fw.Instance
	defaultUser, app fw.Login
	digest           wire.Digest
	backup           fw.Backup
	before           fw.Incarnations
	writer           *fw.Ledger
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
	fw.TestCluster(t, "load", previousArchive)
	startCurrent := fw.StopOperator(t)
	ns := fw.NewNamespace(t)
	previous := ns.RunOperatorImage(t, previousImage, "", "--agent-image="+previousImage)

	data := map[v1alpha1.Arch]string{v1alpha1.ArchReplica: fw.WithStorage, v1alpha1.ArchFailover: fw.MemoryOnly, v1alpha1.ArchCluster: fw.WithStorage}
	veterans := map[v1alpha1.Arch]*veteran{}
	for _, arch := range fw.Architectures {
		veterans[arch] = &veteran{Instance: ns.CreateInstance(t, string(arch), fw.ArchSpec(arch), data[arch], "podTemplate: {metadata: {labels: {team: shop}}}")}
	}
	store := ns.NewBucket(t)
	forAll := func(name string, run func(*veteran, *testing.T)) {
		fw.Step(t, name, func(t *testing.T) {
			// t.Parallel would let only two of the three run at a time.
			var running sync.WaitGroup
			for arch, v := range veterans {
				running.Go(func() { t.Run(string(arch), func(t *testing.T) { run(v, t) }) })
			}
			running.Wait()
		})
	}

	forAll("the previous release makes users and a backup", func(v *veteran, t *testing.T) { v.furnish(t, store) })
	previous.Stop()
	startCurrent()
	forAll("the upgrade disturbs nothing", (*veteran).expectUndisturbed)
	forAll("old and new agents take over from each other", (*veteran).mixAgents)
	forAll("the old backup restores", (*veteran).restore)
	forAll("changes of several stages work under old agents", (*veteran).changeInStages)
}

func (v *veteran) furnish(t *testing.T, store fw.Bucket) {
	app := v.CreateUser(t, v.Name+"-app")
	v.digest = v.WriteSample(t, wire.Sample{FieldTTLs: true})
	v.backup = v.CreateBackup(t, v.Name+"-old", store.S3Spec())
	v.backup.AwaitCompleted(t)
	v.defaultUser, v.app = v.DefaultLogin(t), app.AwaitReady(t)

	v.before = fw.Incarnations{}
	all := v.Incarnations(t)
	for _, pod := range v.ServerPods(t) {
		v.expectAgent(t, pod.Name, previousImage)
		v.before[pod.Name] = all[pod.Name]
	}
	v.writer = v.StartLedger(t, fw.KeepsAcknowledged)
}

func (v *veteran) expectUndisturbed(t *testing.T) {
	// Only the new operator can have written the templates and admitted this user, so it has been through the instance.
	newcomer := v.CreateUser(t, v.Name+"-newcomer").AwaitReady(t)
	fw.Eventually(t, "the pod templates to name the new agent", func() error {
		var errs []error
		options := metav1.ListOptions{LabelSelector: v1alpha1.LabelInstance + "=" + v.Name}
		for _, set := range fw.Must(fw.Kube.AppsV1().StatefulSets(v.NS.Name).List(ctx, options))(t).Items {
			errs = append(errs, fw.Equal("the agent of "+set.Name, set.Spec.Template.Spec.InitContainers[0].Image, currentImage))
		}
		return errors.Join(errs...)
	})
	v.AwaitWhole(t)
	v.Change(t, "podTemplate: {metadata: {labels: {team: till}}}")
	fw.Require(t, fw.Equal("the label of an old pod", fw.Must(v.Pod(v.Primary(t, 0)))(t).Labels["team"], "till"))
	var names []string
	for name := range v.before {
		names = append(names, name)
	}
	fw.Consistently(t, fw.FailureTimeout, "no pod to restart", func() error { return v.NotRestartedSince(t, v.before, names...) })
	v.expectLogins(t, v.defaultUser, v.app, newcomer)
	v.writer.Verify(t)
}

// mixAgents kills each server once, so that neither meets kubelet's back-off. A restart keeps the pod's agent.
func (v *veteran) mixAgents(t *testing.T) {
	old, renewed := v.Primary(t, 0), v.Replica(t, 0)
	replaced := []string{renewed}
	if valkey := v.Get(t); valkey.Spec.Arch == v1alpha1.ArchFailover {
		replaced = append(replaced, fw.SentinelPods(valkey)[0])
	}
	v.UnderLedger(t, fw.KeepsAcknowledged, func() {
		v.DeletePods(t, fw.Gracefully, replaced...)
		v.AwaitWhole(t)
		v.Promote(t, renewed)
		v.Promote(t, old)
	})
	for _, pod := range []string{old, renewed} {
		// A cluster may have spread its primaries meanwhile.
		if v.Primary(t, 0) != pod {
			v.Promote(t, pod)
		}
		fw.FailPrimary(t, v.Instance, fw.ServerKilled)
	}
	v.expectAgent(t, old, previousImage)
	for _, pod := range replaced {
		v.expectAgent(t, pod, currentImage)
	}
	v.expectLogins(t, v.defaultUser, v.app)
}

func (v *veteran) restore(t *testing.T) {
	// One member a shard is quickest, and Sentinels have no part in a restore.
	spec := []string{fw.OnePod, v.backup.RestoreSpec()}
	if arch := v.Arch(t); arch == v1alpha1.ArchCluster {
		spec = append(spec, fw.ArchSpec(arch))
	}
	v.NS.CreateInstance(t, v.Name+"-restored", spec...).ExpectDigest(t, v.digest)
}

func (v *veteran) changeInStages(t *testing.T) {
	edits := map[v1alpha1.Arch]string{v1alpha1.ArchReplica: "storage: null", v1alpha1.ArchFailover: bothKinds}
	if edit, has := edits[v.Arch(t)]; has {
		v.UnderLedger(t, fw.KeepsAcknowledged, func() { v.Change(t, edit) })
	} else {
		checkInternalPasswords(t, v.Instance)
	}
}

func (v *veteran) expectAgent(t *testing.T, pod, image string) {
	t.Helper()
	fw.Require(t, fw.Equal("the agent of "+pod, fw.Must(v.Pod(pod))(t).Spec.InitContainers[0].Image, image))
}

func (v *veteran) expectLogins(t *testing.T, logins ...fw.Login) {
	t.Helper()
	for _, who := range logins {
		fw.Require(t, v.AllAnswer(t, who, "PING", fw.Pong))
	}
}
