package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// redis8 is the folder that testdata/redis-8.8.sh makes. Its digest is what the Redis that saved dump.rdb answered.
const redis8 = "redis-8.8"

func restoreOfPaths(store fw.Bucket, files ...string) string {
	return fmt.Sprintf("restoreFrom: {%s, paths: [%s/%s]}", store.S3Spec(), redis8, strings.Join(files, ", "+redis8+"/"))
}

func TestRestoreOfRedis8(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	store := ns.NewBucket(t)
	digest, file := store.Upload(t, redis8), store.RestoreSpec(redis8+"/dump.rdb")

	fw.Step(t, "field expiry needs Valkey 9", func(t *testing.T) {
		old := ns.CreateInstance(t, "old", fw.OnePod, "image: docker.io/valkey/valkey:8.0.1", file)
		old.ExpectFailedLoad(t, `"(session|big-hash)".*spec\.image to Valkey 9`)
		ns.Delete(t, fw.Valkeys, old.Name)
	})
	in := ns.CreateInstance(t, "cache", fw.OnePod, fw.WithStorage, store.RestoreSpec(redis8+"/vectors.rdb"))
	fw.Step(t, "a module's value is named", func(t *testing.T) { in.ExpectFailedLoad(t, `"vectors".*vectorset.*spec\.modules`) })
	fw.Step(t, "loads, and tells what it left out", func(t *testing.T) {
		in.Change(t, file)
		in.ExpectDigest(t, digest)
		ns.AwaitEvent(t, v1alpha1.EventLeftOut, "modules.*testnotes")
	})
}

func TestRestoreOfRedisCluster(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	store := ns.NewBucket(t)
	digest := store.Upload(t, redis8)
	whole := restoreOfPaths(store, "shard-3.rdb", "shard-1.rdb", "shard-4.rdb", "shard-2.rdb")

	fw.Step(t, "the API refuses", func(t *testing.T) {
		for says, spec := range map[string]string{
			"Duplicate value": restoreOfPaths(store, "shard-1.rdb", "shard-1.rdb"),
			"set either path": fmt.Sprintf("restoreFrom: {%s, path: a.rdb, paths: [b.rdb]}", store.S3Spec()),
			"goes together":   "restoreFrom: {backupName: first, paths: [b.rdb]}",
		} {
			if err := ns.Create(t, fw.Valkeys, "refused", spec); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("%s gives %v", spec, err)
			}
		}
	})
	in := ns.CreateInstance(t, "cluster", "arch: cluster", "shards: 3", fw.OnePod, restoreOfPaths(store, "shard-1.rdb", "absent.rdb"))
	fw.Step(t, "a missing file", func(t *testing.T) { in.ExpectRefused(t, `paths\[1\].*absent\.rdb`) })
	fw.Step(t, "files that overlap", func(t *testing.T) {
		in.Edit(t, restoreOfPaths(store, "shard-1.rdb", "dump.rdb"))
		in.AwaitStalled(t, v1alpha1.ReasonRestoreFailed, `shard-1\.rdb and .*dump\.rdb both have keys in slot`)
		in.ExpectFailedLoad(t, "one file for each shard")
	})
	fw.Step(t, "a database that a cluster lacks", func(t *testing.T) {
		store.Put(t, redis8+"/databases.rdb", fw.Must(os.ReadFile("../pkg/internal/rdb/testdata/redis-8.8.rdb"))(t))
		in.Edit(t, restoreOfPaths(store, "databases.rdb"))
		in.AwaitStalled(t, v1alpha1.ReasonRestoreFailed, `"elsewhere" is in database 3.*cluster-databases`)
		fw.Require(t, in.IsClosed(t))
	})
	fw.Step(t, "into fewer shards", func(t *testing.T) {
		in.Change(t, whole)
		checkShards(t, in, 3)
		in.ExpectDigest(t, digest)
		ns.Delete(t, fw.Valkeys, in.Name)
	})
	fw.Step(t, "into more shards", func(t *testing.T) {
		wide := ns.CreateInstance(t, "wide", "arch: cluster", "shards: 5", fw.OnePod, fw.WithStorage, whole)
		wide.ExpectDigest(t, digest)
		checkShards(t, wide, 5)
		ns.Delete(t, fw.Valkeys, wide.Name)
	})
	fw.Step(t, "into failover", func(t *testing.T) {
		merged := ns.CreateInstance(t, "merged", fw.ArchSpec(v1alpha1.ArchFailover), whole)
		merged.ExpectDigest(t, digest)
		merged.Promote(t, merged.Replica(t, 0))
		merged.ExpectDigest(t, digest)
	})
}
