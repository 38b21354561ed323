package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// checkBackup holds the status, the manifest and the objects against each other, and returns the folder.
func checkBackup(t testing.TB, store bucket, in *instance, made backup, digest wire.Digest) string {
	t.Helper()
	status := made.awaitCompleted(t)
	folder := status.Location.Path
	m, files := store.manifest(t, folder), []string{folder + manifestFile}
	size, keys := 0, 0
	for i, shard := range m.Shards {
		require(t, errors.Join(
			matches("the file's name", shard.File, fmt.Sprintf(`^shard-%d-\w+\.rdb\.zst$`, i)),
			matches("the start of the snapshot", string(store.snapshot(t, folder, i)[:9]), `^(REDIS|VALKEY)\d+$`),
			matches("its version", shard.Version, "^"+defaultRelease)))
		size, keys, files = size+shard.Size, keys+shard.Keys, append(files, folder+"/"+shard.File)
	}
	const libraries = 1
	require(t, errors.Join(
		matches("the folder", folder, fmt.Sprintf("^%s/%s/%s-[0-9a-f]{8}$", in.ns.name, in.name, made.name)),
		equal("what it holds", fmt.Sprint(store.list(t, folder)), fmt.Sprint(files)),
		equal("the format", m.Format, 1),
		equal("the instance", m.Instance, in.name),
		equal("the number of keys", keys, len(digest)-libraries),
		equal("the number of shards", len(m.Shards), len(in.primaries(t))),
		equal("that in the status", int(status.Shards), len(m.Shards)),
		equal("the size in the status", int(status.Size), size),
		equal("the bucket in the status", status.Location.S3.Bucket, store.access.Name),
		equal("Ready", condition(status.Conditions, v1alpha1.ConditionReady).Status, metav1.ConditionTrue),
		equal("that it ended before it began", status.CompletionTime.Before(status.StartTime), false)))
	for _, line := range in.ns.operatorLog() {
		if strings.Contains(line, `"level":"error"`) {
			t.Fatalf("the operator logged %s", line)
		}
	}
	return folder
}

func TestBackupOfCluster(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	source := ns.createInstance(t, "source", "arch: cluster", onePod, withTLS)
	ca := newAuthority(t, "S3")
	ns.setCertificate(t, "s3-ca", ca.keyPair, ca.certificate)
	untrusted, _ := ns.newBucket(t).behindGate(t, &ca)
	store := untrusted
	store.caSecret = "s3-ca"
	digest := source.writeSample(t, wire.Sample{FieldTTLs: true})
	made := source.createBackup(t, "first", store.s3Spec())

	step(t, "is as documented", func(t *testing.T) { checkBackup(t, store, source, made, digest) })
	step(t, "goes to no server that it cannot trust", func(t *testing.T) {
		source.createBackup(t, "untrusted", untrusted.s3Spec()).await(t, v1alpha1.BackupFailed, "certificate")
	})
	ns.delete(t, valkeys, source.name)

	step(t, "is refused by an instance of one shard", func(t *testing.T) {
		for _, arch := range []v1alpha1.Arch{v1alpha1.ArchReplica, v1alpha1.ArchFailover} {
			ns.createInstance(t, string(arch), archSpec(arch), made.restoreSpec()).expectRefused(t, "3 shards")
		}
	})
	step(t, "is restored into more shards, with storage", func(t *testing.T) {
		restored := ns.createInstance(t, "restored", "{arch: cluster, shards: 4}", onePod, withTLS, withStorage, made.restoreSpec())
		restored.awaitReady(t)
		checkShards(t, restored, 4)
		restored.expectDigest(t, digest)

		restored.crash(t, killContainer, restored.primaries(t)...)
		restored.expectDigest(t, digest)
	})
}

func TestBackupOfOneShard(t *testing.T) {
	t.Parallel()
	ns, elsewhere := newNamespace(t), newNamespace(t)
	store := elsewhere.newBucket(t)
	ns.grantS3(t)
	source := ns.createInstance(t, "source", store.backupSpec())
	dataset{in: source, prefix: "large:", count: 100, size: 100_000}.write(t)
	digest := source.writeSample(t, wire.Sample{FieldTTLs: true, SecondDatabase: true})
	var (
		made   backup
		folder string
	)

	step(t, "is taken from the replica", func(t *testing.T) {
		primary, replica := source.primary(t, 0), source.replica(t, 0)
		syncs := source.infoNumber(t, primary, "sync_full")
		made = source.createBackup(t, "first")
		folder = checkBackup(t, store, source, made, digest)
		require(t, errors.Join(
			equal("the snapshots sent by the primary", source.infoNumber(t, primary, "sync_full"), syncs),
			equal("those sent by the replica", source.infoNumber(t, replica, "sync_full"), 1)))
	})
	step(t, "fails with its cause", func(t *testing.T) { checkBackupFailures(t, store, source, made) })
	step(t, "is refused where it cannot work", func(t *testing.T) {
		ns.createInstance(t, "cluster", "arch: cluster", made.restoreSpec()).expectRefused(t, "database")
		ns.createInstance(t, "small", "config: {maxmemory: 4mb}", made.restoreSpec()).expectRefused(t, "memory")
		ns.createInstance(t, "lost", "restoreFrom: {backupName: wrong-key}").expectRefused(t, "wrong-key")
	})

	made.remove(t)
	ns.startDeletion(t)
	restored := elsewhere.createInstance(t, "restored", store.restoreSpec(folder))
	step(t, "is restored by its path alone", func(t *testing.T) { restored.expectDigest(t, digest) })
	step(t, "is restored once", func(t *testing.T) { checkRestoredOnce(t, restored) })
}

func checkBackupFailures(t *testing.T, store bucket, in *instance, good backup) {
	t.Helper()
	in.ns.createS3Secret(t, "wrong", "not-the-secret")
	in.createBackup(t, "wrong-key", store.s3Spec(), "s3: {credentialsSecret: wrong}").await(t, v1alpha1.BackupFailed, "SignatureDoesNotMatch")
	in.createBackup(t, "no-bucket", store.s3Spec(), "s3: {bucket: absent}").await(t, v1alpha1.BackupFailed, "absent does not exist")
	in.awaitStatus(t, "to tell of its backups", func(status v1alpha1.ValkeyStatus) error {
		if status.Backup == nil || status.Backup.LastSuccess == nil || status.Backup.LastFailure == nil {
			return fmt.Errorf("it has %+v", status.Backup)
		}
		return errors.Join(isReady(status),
			equal("the last success", status.Backup.LastSuccess.Name, good.name),
			equal("the last failure", status.Backup.LastFailure.Name, "no-bucket"),
			matches("its cause", status.Backup.LastFailure.Message, "absent does not exist"))
	})
	in.ns.awaitNone(t, jobs, "")
	require(t, equal("the objects of the failed backups", len(store.list(t, "")), len(store.list(t, good.get(t).Status.Location.Path))))

	in.createBackup(t, "no-secret", store.s3Spec(), "s3: {credentialsSecret: unwritten}").await(t, v1alpha1.BackupPending, "unwritten")
	(&instance{ns: in.ns, name: "unborn"}).createBackup(t, "no-instance", store.s3Spec()).await(t, v1alpha1.BackupPending, "unborn")
}

// checkRestoredOnce empties a memory-only instance, and then takes away all that remembers its restore.
func checkRestoredOnce(t *testing.T, in *instance) {
	t.Helper()
	require(t, in.ns.client(t).answers(in.service(t, in.defaultLogin(t)), "SET string changed", okay))
	changed := in.digest(t)
	in.eraseStatus(t)
	in.ns.awaitReplacement(t, configMaps, in.name+"-state", func() { in.ns.delete(t, configMaps, in.name+"-state") })
	in.expectDigest(t, changed)

	members := in.memberNames(t)
	in.deletePods(t, byForce, members...)
	in.awaitWhole(t)
	require(t, errors.Join(
		equal("the number of keys after all copies were lost", len(in.digest(t)), 0),
		equal("the number of Jobs", len(in.ns.list(t, jobs)), 0)))
}

// scheduled returns the instance's scheduled backups, oldest first.
func (in *instance) scheduled(t testing.TB) []v1alpha1.ValkeyBackup {
	t.Helper()
	options := metav1.ListOptions{LabelSelector: v1alpha1.LabelScheduledBy + "=" + string(in.get(t).UID)}
	return must(valkeeper.ValkeeperV1alpha1().ValkeyBackups(in.ns.name).List(ctx, options))(t).Items
}

func TestBackupSchedule(t *testing.T) {
	t.Parallel()
	// The bucket belongs to a namespace that outlives the instance's.
	store, ns := newNamespace(t).newBucket(t), newNamespace(t)
	ns.grantS3(t)
	in := ns.createInstance(t, "cache", onePod, store.backupSpec())
	in.awaitReady(t)
	manual := in.createBackup(t, "manual", "deletionPolicy: Delete")
	folders := []string{manual.awaitCompleted(t).Location.Path}
	stored := func() error {
		var found []string
		for _, path := range store.list(t, "") {
			found = append(found, path[:strings.LastIndex(path, "/")])
		}
		return equal("the folders in the bucket", fmt.Sprint(slices.Compact(found)), fmt.Sprint(slices.Sorted(slices.Values(folders))))
	}

	step(t, "keeps the newest, and spares a manual backup", func(t *testing.T) {
		in.edit(t, "backup: {schedule: '@every 2s', keep: 2}")
		completed := map[string]bool{}
		eventually(t, "three scheduled backups", func() error {
			unfinished := 0
			for _, b := range in.scheduled(t) {
				require(t, matches("the name", b.Name, `^cache-\d{8}-\d{6}$`))
				if b.Status.Phase == v1alpha1.BackupCompleted {
					completed[b.Name] = true
				} else if unfinished++; unfinished > 1 || b.Status.Phase == v1alpha1.BackupFailed {
					t.Fatalf("%s overlaps another or has failed: %+v", b.Name, b.Status)
				}
			}
			return equal("the number that have completed, up to three", min(len(completed), 3), 3)
		})
		in.change(t, "backup: {schedule: '@yearly'}")

		var kept []v1alpha1.ValkeyBackup
		eventually(t, "two to be left", func() error {
			kept = in.scheduled(t)
			errs := []error{equal("their number", len(kept), 2)}
			for _, b := range kept {
				errs = append(errs, equal("the phase of "+b.Name, b.Status.Phase, v1alpha1.BackupCompleted))
			}
			return errors.Join(errs...)
		})
		for name := range completed {
			if name > kept[0].Name && name != kept[1].Name {
				t.Errorf("%s was pruned, and the older %s kept", name, kept[0].Name)
			}
		}
		folders = append(folders, kept[0].Status.Location.Path, kept[1].Status.Location.Path)
		require(t, errors.Join(stored(), equal("that the manual backup stays", manual.get(t).DeletionTimestamp == nil, true)))
	})
	step(t, "outlives its instance", func(t *testing.T) {
		deleteInstance(t, in)
		left := ns.list(t, valkeyBackups)
		require(t, equal("the number of backups", len(left), len(folders)))
		for _, b := range left {
			require(t, equal("that "+b.GetName()+" stays", b.GetDeletionTimestamp() == nil && len(b.GetOwnerReferences()) == 0, true))
		}
		manual.remove(t)
		folders = slices.DeleteFunc(folders, regexp.MustCompile("/manual-").MatchString)
		require(t, stored())
	})
	step(t, "does not hold up its namespace, and stays in the bucket", func(t *testing.T) {
		for _, b := range ns.list(t, valkeyBackups) {
			require(t, ns.hasFinalizer(valkeyBackups, b.GetName(), true))
		}
		ns.startDeletion(t)
		ns.awaitDeletion(t)
		require(t, stored())
	})
}
