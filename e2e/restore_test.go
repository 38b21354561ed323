package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/klauspost/compress/zstd"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// TestRestoreOfFormat1 restores a backup that the first release made of a cluster which held the sample. Users have
// such backups, so the files must never be made anew: a later format gets a folder and a test of its own.
func TestRestoreOfFormat1(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	store := ns.NewBucket(t)
	digest := store.Upload(t, "backup-format-1")
	// The manifest is as if copied from a running instance, whose finalizer must not make this one pass for formed.
	copied := map[string]any{"name": "restored", "finalizers": []any{v1alpha1.Finalizer}}
	fw.Require(t, ns.CreateWith(t, fw.Valkeys, copied, "arch: cluster", fw.OnePod, store.RestoreSpec("backup-format-1")))
	(&fw.Instance{NS: ns, Name: "restored"}).ExpectDigest(t, digest)
}

// No test volume lacks links. A folder in the pipe's place has the same effect: the agent must store the snapshot first.
func TestRestoreWithoutAPipe(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	store := ns.NewBucket(t)
	digest := store.Upload(t, "redis-7.2")
	noPipe := fmt.Sprintf(`podTemplate: {spec: {initContainers: [{name: no-pipe, image: "%s", command: [mkdir, -p, /run/pod/snapshot.pipe/taken],
  securityContext: %s, volumeMounts: [{name: valkeeper-run, mountPath: /run/pod}]}]}}`, fw.Image(fw.NewestVersion), fw.RestrictedContainer)
	in := ns.CreateInstance(t, "restored", fw.OnePod, fw.WithStorage, noPipe, store.RestoreSpec("redis-7.2/dump.rdb"))
	in.ExpectDigest(t, digest)
	in.DeletePods(t, fw.Gracefully, in.Primary(t, 0))
	in.ExpectDigest(t, digest)
}

// forge stores a copy of a backup of one shard with another file for it. Its manifest is right but for the checksum.
func forge(t testing.TB, store fw.Bucket, from, to string, file []byte) {
	t.Helper()
	m := store.Manifest(t, from)
	m.Shards[0].Size = len(file)
	store.Put(t, to+"/"+m.Shards[0].File, file)
	store.Put(t, to+fw.ManifestFile, fw.Must(json.Marshal(m))(t))
}

// alter changes a value of the sample, and leaves a snapshot and a zstd file that are both valid.
func alter(t testing.TB, snapshot []byte) []byte {
	t.Helper()
	fw.Require(t, fw.Equal("the number of places to alter", bytes.Count(snapshot, []byte("unaltered")), 1))
	altered := bytes.Replace(snapshot, []byte("unaltered"), []byte("a forgery"), 1)
	// A server takes a checksum of zero for none.
	clear(altered[len(altered)-8:])
	encoder := fw.Must(zstd.NewWriter(nil))(t)
	defer encoder.Close()
	return encoder.EncodeAll(altered, nil)
}

func TestRestoreOfDamagedBackup(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	source := ns.CreateInstance(t, "source", fw.OnePod)
	store := ns.NewBucket(t)
	digest := source.WriteSample(t, wire.Sample{FieldTTLs: true})
	folder := source.CreateBackup(t, "good", store.S3Spec()).AwaitCompleted(t).Location.Path
	ns.Delete(t, fw.Valkeys, source.Name)

	snapshot, file := store.Snapshot(t, folder, 0), store.Manifest(t, folder).Shards[0].File
	stored := store.Get(t, folder+"/"+file)
	forge(t, store, folder, "altered", alter(t, snapshot))
	store.Put(t, "truncated"+fw.ManifestFile, store.Get(t, folder+fw.ManifestFile))
	store.Put(t, "truncated/"+file, stored[:len(stored)/2])
	store.Put(t, "truncated.rdb", snapshot[:len(snapshot)/2])
	store.Put(t, "unfinished/"+file, stored)

	altered := ns.CreateInstance(t, "altered", fw.OnePod, fw.WithStorage, store.RestoreSpec("altered"))
	truncated := ns.CreateInstance(t, "truncated", fw.OnePod, fw.WithStorage, store.RestoreSpec("truncated"))
	fw.Step(t, "without its manifest is no backup", func(t *testing.T) {
		ns.CreateInstance(t, "unfinished", store.RestoreSpec("unfinished")).ExpectRefused(t, "unfinished.*manifest")
	})
	fw.Step(t, "altered never gives Ready", func(t *testing.T) { altered.ExpectFailedLoad(t, "checksum") })
	fw.Step(t, "truncated never gives Ready", func(t *testing.T) { truncated.ExpectFailedLoad(t, `damaged.*\d+ bytes`) })

	altered.Edit(t, store.RestoreSpec(folder))
	truncated.Edit(t, store.RestoreSpec("truncated.rdb"))
	fw.Step(t, "is cured by another source", func(t *testing.T) { altered.ExpectDigest(t, digest) })
	fw.Step(t, "a truncated plain file never gives Ready", func(t *testing.T) { truncated.ExpectFailedLoad(t, `truncated\.rdb`) })
	fw.Step(t, "leaves no half-restored volume", func(t *testing.T) {
		fw.Must(ns.Get(fw.Claims, fw.ClaimOf("truncated-0-0")))(t)
		ns.Delete(t, fw.Valkeys, truncated.Name)
		ns.AwaitAbsent(t, fw.Claims, fw.ClaimOf("truncated-0-0"))
	})
	fw.Step(t, "yields to a retained volume", func(t *testing.T) {
		fw.Require(t, ns.Client(t).Answers(altered.Service(t, altered.DefaultLogin(t)), "SET string changed", fw.OK))
		changed := altered.Digest(t)
		fw.DeleteInstance(t, altered)
		ns.CreateInstance(t, altered.Name, fw.OnePod, fw.WithStorage, store.RestoreSpec(folder)).ExpectDigest(t, changed)
	})
}

// TestRestoreOfFile uses testdata/redis-7.2, which Redis 7.2.11 wrote on SAVE while it held the sample.
func TestRestoreOfFile(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	source := ns.CreateInstance(t, "source", fw.OnePod)
	store := ns.NewBucket(t)
	ofValkey, ofRedis := source.WriteSample(t, wire.Sample{FieldTTLs: true, SecondDatabase: true}), store.Upload(t, "redis-7.2")
	folder := source.CreateBackup(t, "first", store.S3Spec()).AwaitCompleted(t).Location.Path
	store.Put(t, "valkey.rdb", store.Snapshot(t, folder, 0))
	ns.Delete(t, fw.Valkeys, source.Name)

	fw.Step(t, "of an unknown format is refused", func(t *testing.T) {
		store.Put(t, "newer.rdb", bytes.Replace(store.Get(t, "redis-7.2/dump.rdb"), []byte("REDIS0011"), []byte("REDIS0042"), 1))
		ns.CreateInstance(t, "newer", store.RestoreSpec("newer.rdb")).ExpectRefused(t, "REDIS0042.*newer")
	})
	fw.Step(t, "of Valkey, into failover", func(t *testing.T) {
		in := ns.CreateInstance(t, "failover", fw.ArchSpec(v1alpha1.ArchFailover), store.RestoreSpec("valkey.rdb"))
		in.ExpectDigest(t, ofValkey)
		in.Promote(t, in.Replica(t, 0))
		in.ExpectDigest(t, ofValkey)
		ns.Delete(t, fw.Valkeys, in.Name)
	})
	cluster := ns.CreateInstance(t, "cluster", "arch: cluster", fw.OnePod, store.RestoreSpec("valkey.rdb"))
	fw.Step(t, "with several databases, not into a cluster", func(t *testing.T) { cluster.ExpectFailedLoad(t, "database") })
	fw.Step(t, "of Redis 7.2, into a cluster", func(t *testing.T) {
		cluster.Change(t, store.RestoreSpec("redis-7.2/dump.rdb"))
		checkShards(t, cluster, 3)
		cluster.ExpectDigest(t, ofRedis)
	})
}
