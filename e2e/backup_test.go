package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// checkBackup holds the status, the manifest and the objects against each other, and returns the folder.
func checkBackup(t testing.TB, store fw.Bucket, in *fw.Instance, made fw.Backup, digest wire.Digest) string {
	t.Helper()
	status := made.AwaitCompleted(t)
	folder := status.Location.Path
	m, files := store.Manifest(t, folder), []string{folder + fw.ManifestFile}
	size, keys := 0, 0
	for i, shard := range m.Shards {
		fw.Require(t, errors.Join(
			fw.Matches("the file's name", shard.File, fmt.Sprintf(`^shard-%d-\w+\.rdb\.zst$`, i)),
			fw.Matches("the start of the snapshot", string(store.Snapshot(t, folder, i)[:9]), `^(REDIS|VALKEY)\d+$`),
			fw.Matches("its version", shard.Version, "^"+fw.DefaultRelease)))
		size, keys, files = size+shard.Size, keys+shard.Keys, append(files, folder+"/"+shard.File)
	}
	const libraries = 1
	fw.Require(t, errors.Join(
		fw.Matches("the folder", folder, fmt.Sprintf("^%s/%s/%s-[0-9a-f]{8}$", in.NS.Name, in.Name, made.Name)),
		fw.Equal("what it holds", fmt.Sprint(store.List(t, folder)), fmt.Sprint(files)),
		fw.Equal("the format", m.Format, 1),
		fw.Equal("the instance", m.Instance, in.Name),
		fw.Equal("the number of keys", keys, len(digest)-libraries),
		fw.Equal("the number of shards", len(m.Shards), len(in.Primaries(t))),
		fw.Equal("that in the status", int(status.Shards), len(m.Shards)),
		fw.Equal("the size in the status", int(status.Size), size),
		fw.Equal("the bucket in the status", status.Location.S3.Bucket, store.Access.Name),
		fw.Equal("Ready", fw.Condition(status.Conditions, v1alpha1.ConditionReady).Status, metav1.ConditionTrue),
		fw.Equal("that it ended before it began", status.CompletionTime.Before(status.StartTime), false)))
	for _, line := range in.NS.OperatorLog() {
		if strings.Contains(line, `"level":"error"`) {
			t.Fatalf("the operator logged %s", line)
		}
	}
	return folder
}

func TestBackupOfCluster(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	source := ns.CreateInstance(t, "source", "arch: cluster", fw.OnePod, fw.WithTLS)
	ca := fw.NewAuthority(t, "S3")
	ns.SetCertificate(t, "s3-ca", ca.KeyPair, ca.Certificate)
	untrusted, _ := ns.NewBucket(t).BehindGate(t, &ca)
	store := untrusted
	store.CASecret = "s3-ca"
	digest := source.WriteSample(t, wire.Sample{FieldTTLs: true})
	made := source.CreateBackup(t, "first", store.S3Spec())

	fw.Step(t, "is as documented", func(t *testing.T) { checkBackup(t, store, source, made, digest) })
	fw.Step(t, "goes to no server that it cannot trust", func(t *testing.T) {
		source.CreateBackup(t, "untrusted", untrusted.S3Spec()).Await(t, v1alpha1.BackupFailed, "certificate")
	})
	ns.Delete(t, fw.Valkeys, source.Name)

	fw.Step(t, "is refused by an instance of one shard", func(t *testing.T) {
		for _, arch := range []v1alpha1.Arch{v1alpha1.ArchReplica, v1alpha1.ArchFailover} {
			ns.CreateInstance(t, string(arch), fw.ArchSpec(arch), made.RestoreSpec()).ExpectRefused(t, "3 shards")
		}
	})
	fw.Step(t, "is restored into more shards, with storage", func(t *testing.T) {
		restored := ns.CreateInstance(t, "restored", "{arch: cluster, shards: 4}", fw.OnePod, fw.WithTLS, fw.WithStorage, made.RestoreSpec())
		restored.AwaitReady(t)
		checkShards(t, restored, 4)
		restored.ExpectDigest(t, digest)

		restored.Crash(t, fw.KillContainer, restored.Primaries(t)...)
		restored.ExpectDigest(t, digest)
	})
}

func TestBackupOfOneShard(t *testing.T) {
	t.Parallel()
	ns, elsewhere := fw.NewNamespace(t), fw.NewNamespace(t)
	store := elsewhere.NewBucket(t)
	ns.GrantS3(t)
	source := ns.CreateInstance(t, "source", store.BackupSpec())
	fw.Dataset{Instance: source, Prefix: "large:", Count: 100, Size: 100_000}.Write(t)
	digest := source.WriteSample(t, wire.Sample{FieldTTLs: true, SecondDatabase: true})
	var (
		made   fw.Backup
		folder string
	)

	fw.Step(t, "is taken from the replica", func(t *testing.T) {
		primary, replica := source.Primary(t, 0), source.Replica(t, 0)
		syncs := source.InfoNumber(t, primary, "sync_full")
		made = source.CreateBackup(t, "first")
		folder = checkBackup(t, store, source, made, digest)
		fw.Require(t, errors.Join(
			fw.Equal("the snapshots sent by the primary", source.InfoNumber(t, primary, "sync_full"), syncs),
			fw.Equal("those sent by the replica", source.InfoNumber(t, replica, "sync_full"), 1)))
	})
	fw.Step(t, "fails with its cause", func(t *testing.T) { checkBackupFailures(t, store, source, made) })
	fw.Step(t, "is refused where it cannot work", func(t *testing.T) {
		ns.CreateInstance(t, "cluster", "arch: cluster", made.RestoreSpec()).ExpectRefused(t, "database")
		ns.CreateInstance(t, "small", "config: {maxmemory: 4mb}", made.RestoreSpec()).ExpectRefused(t, "memory")
		ns.CreateInstance(t, "lost", "restoreFrom: {backupName: wrong-key}").ExpectRefused(t, "wrong-key")
	})

	made.Remove(t)
	ns.StartDeletion(t)
	restored := elsewhere.CreateInstance(t, "restored", store.RestoreSpec(folder))
	fw.Step(t, "is restored by its path alone", func(t *testing.T) { restored.ExpectDigest(t, digest) })
	fw.Step(t, "is restored once", func(t *testing.T) { checkRestoredOnce(t, restored) })
}

func checkBackupFailures(t *testing.T, store fw.Bucket, in *fw.Instance, good fw.Backup) {
	t.Helper()
	in.NS.CreateS3Secret(t, "wrong", "not-the-secret")
	in.CreateBackup(t, "wrong-key", store.S3Spec(), "s3: {credentialsSecret: wrong}").Await(t, v1alpha1.BackupFailed, "SignatureDoesNotMatch")
	in.CreateBackup(t, "no-bucket", store.S3Spec(), "s3: {bucket: absent}").Await(t, v1alpha1.BackupFailed, "absent does not exist")
	in.AwaitStatus(t, "to tell of its backups", func(status v1alpha1.ValkeyStatus) error {
		if status.Backup == nil || status.Backup.LastSuccess == nil || status.Backup.LastFailure == nil {
			return fmt.Errorf("it has %+v", status.Backup)
		}
		return errors.Join(fw.IsReady(status),
			fw.Equal("the last success", status.Backup.LastSuccess.Name, good.Name),
			fw.Equal("the last failure", status.Backup.LastFailure.Name, "no-bucket"),
			fw.Matches("its cause", status.Backup.LastFailure.Message, "absent does not exist"))
	})
	in.NS.AwaitNone(t, fw.Jobs, "")
	fw.Require(t, fw.Equal("the objects of the failed backups", len(store.List(t, "")), len(store.List(t, good.Get(t).Status.Location.Path))))

	in.CreateBackup(t, "no-secret", store.S3Spec(), "s3: {credentialsSecret: unwritten}").Await(t, v1alpha1.BackupPending, "unwritten")
	(&fw.Instance{NS: in.NS, Name: "unborn"}).CreateBackup(t, "no-instance", store.S3Spec()).Await(t, v1alpha1.BackupPending, "unborn")
}

// checkRestoredOnce empties a memory-only instance, and then takes away all that remembers its restore.
func checkRestoredOnce(t *testing.T, in *fw.Instance) {
	t.Helper()
	fw.Require(t, in.NS.Client(t).Answers(in.Service(t, in.DefaultLogin(t)), "SET string changed", fw.OK))
	changed := in.Digest(t)
	in.EraseStatus(t)
	in.NS.AwaitReplacement(t, fw.ConfigMaps, in.Name+"-state", func() { in.NS.Delete(t, fw.ConfigMaps, in.Name+"-state") })
	in.ExpectDigest(t, changed)

	members := in.MemberNames(t)
	in.DeletePods(t, fw.ByForce, members...)
	in.AwaitWhole(t)
	fw.Require(t, errors.Join(
		fw.Equal("the number of keys after all copies were lost", len(in.Digest(t)), 0),
		fw.Equal("the number of Jobs", len(in.NS.List(t, fw.Jobs)), 0)))
}

// scheduled returns the instance's scheduled backups, oldest first.
func scheduled(t testing.TB, in *fw.Instance) []v1alpha1.ValkeyBackup {
	t.Helper()
	options := metav1.ListOptions{LabelSelector: v1alpha1.LabelScheduledBy + "=" + string(in.Get(t).UID)}
	return fw.Must(fw.Valkeeper.ValkeeperV1alpha1().ValkeyBackups(in.NS.Name).List(ctx, options))(t).Items
}

func TestBackupSchedule(t *testing.T) {
	t.Parallel()
	// The bucket belongs to a namespace that outlives the instance's.
	store, ns := fw.NewNamespace(t).NewBucket(t), fw.NewNamespace(t)
	ns.GrantS3(t)
	in := ns.CreateInstance(t, "cache", fw.OnePod, store.BackupSpec())
	in.AwaitReady(t)
	manual := in.CreateBackup(t, "manual", "deletionPolicy: Delete")
	folders := []string{manual.AwaitCompleted(t).Location.Path}
	stored := func() error {
		var found []string
		for _, path := range store.List(t, "") {
			found = append(found, path[:strings.LastIndex(path, "/")])
		}
		return fw.Equal("the folders in the bucket", fmt.Sprint(slices.Compact(found)), fmt.Sprint(slices.Sorted(slices.Values(folders))))
	}

	fw.Step(t, "keeps the newest, and spares a manual backup", func(t *testing.T) {
		in.Edit(t, "backup: {schedule: '@every 2s', keep: 2}")
		completed := map[string]bool{}
		fw.Eventually(t, "three scheduled backups", func() error {
			unfinished := 0
			for _, b := range scheduled(t, in) {
				fw.Require(t, fw.Matches("the name", b.Name, `^cache-\d{8}-\d{6}$`))
				if b.Status.Phase == v1alpha1.BackupCompleted {
					completed[b.Name] = true
				} else if unfinished++; unfinished > 1 || b.Status.Phase == v1alpha1.BackupFailed {
					t.Fatalf("%s overlaps another or has failed: %+v", b.Name, b.Status)
				}
			}
			return fw.Equal("the number that have completed, up to three", min(len(completed), 3), 3)
		})
		in.Change(t, "backup: {schedule: '@yearly'}")

		var kept []v1alpha1.ValkeyBackup
		fw.Eventually(t, "two to be left", func() error {
			kept = scheduled(t, in)
			errs := []error{fw.Equal("their number", len(kept), 2)}
			for _, b := range kept {
				errs = append(errs, fw.Equal("the phase of "+b.Name, b.Status.Phase, v1alpha1.BackupCompleted))
			}
			return errors.Join(errs...)
		})
		for name := range completed {
			if name > kept[0].Name && name != kept[1].Name {
				t.Errorf("%s was pruned, and the older %s kept", name, kept[0].Name)
			}
		}
		folders = append(folders, kept[0].Status.Location.Path, kept[1].Status.Location.Path)
		fw.Require(t, errors.Join(stored(), fw.Equal("that the manual backup stays", manual.Get(t).DeletionTimestamp == nil, true)))
	})
	fw.Step(t, "outlives its instance", func(t *testing.T) {
		fw.DeleteInstance(t, in)
		left := ns.List(t, fw.ValkeyBackups)
		fw.Require(t, fw.Equal("the number of backups", len(left), len(folders)))
		for _, b := range left {
			fw.Require(t, fw.Equal("that "+b.GetName()+" stays", b.GetDeletionTimestamp() == nil && len(b.GetOwnerReferences()) == 0, true))
		}
		manual.Remove(t)
		folders = slices.DeleteFunc(folders, regexp.MustCompile("/manual-").MatchString)
		fw.Require(t, stored())
	})
	fw.Step(t, "does not hold up its namespace, and stays in the bucket", func(t *testing.T) {
		for _, b := range ns.List(t, fw.ValkeyBackups) {
			fw.Require(t, ns.HasFinalizer(fw.ValkeyBackups, b.GetName(), true))
		}
		ns.StartDeletion(t)
		ns.AwaitDeletion(t)
		fw.Require(t, stored())
	})
}
