package e2e

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/klauspost/compress/zstd"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// TestRestoreOfFormat1 restores a backup that the first release made of a cluster which held the sample. Users have
// such backups, so the files must never be made anew: a later format gets a folder and a test of its own.
func TestRestoreOfFormat1(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	store := ns.newBucket(t)
	digest := store.upload(t, "backup-format-1")
	// The manifest is as if copied from a running instance, whose finalizer must not make this one pass for formed.
	copied := map[string]any{"name": "restored", "finalizers": []any{v1alpha1.Finalizer}}
	require(t, ns.createWith(t, valkeys, copied, "arch: cluster", onePod, store.restoreSpec("backup-format-1")))
	(&instance{ns: ns, name: "restored"}).expectDigest(t, digest)
}

// forge stores a copy of a backup of one shard with another file for it. Its manifest is right but for the checksum.
func forge(t testing.TB, store bucket, from, to string, file []byte) {
	t.Helper()
	m := store.manifest(t, from)
	m.Shards[0].Size = len(file)
	store.put(t, to+"/"+m.Shards[0].File, file)
	store.put(t, to+manifestFile, must(json.Marshal(m))(t))
}

// alter changes a value of the sample, and leaves a snapshot and a zstd file that are both valid.
func alter(t testing.TB, snapshot []byte) []byte {
	t.Helper()
	require(t, equal("the number of places to alter", bytes.Count(snapshot, []byte("unaltered")), 1))
	altered := bytes.Replace(snapshot, []byte("unaltered"), []byte("a forgery"), 1)
	// A server takes a checksum of zero for none.
	clear(altered[len(altered)-8:])
	encoder := must(zstd.NewWriter(nil))(t)
	defer encoder.Close()
	return encoder.EncodeAll(altered, nil)
}

func TestRestoreOfDamagedBackup(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	source := ns.createInstance(t, "source", onePod)
	store := ns.newBucket(t)
	digest := source.writeSample(t, wire.Sample{FieldTTLs: true})
	folder := source.createBackup(t, "good", store.s3Spec()).awaitCompleted(t).Location.Path
	ns.delete(t, valkeys, source.name)

	snapshot, file := store.snapshot(t, folder, 0), store.manifest(t, folder).Shards[0].File
	stored := store.get(t, folder+"/"+file)
	forge(t, store, folder, "altered", alter(t, snapshot))
	store.put(t, "truncated"+manifestFile, store.get(t, folder+manifestFile))
	store.put(t, "truncated/"+file, stored[:len(stored)/2])
	store.put(t, "truncated.rdb", snapshot[:len(snapshot)/2])
	store.put(t, "unfinished/"+file, stored)

	altered := ns.createInstance(t, "altered", onePod, withStorage, store.restoreSpec("altered"))
	truncated := ns.createInstance(t, "truncated", onePod, withStorage, store.restoreSpec("truncated"))
	step(t, "without its manifest is no backup", func(t *testing.T) {
		ns.createInstance(t, "unfinished", store.restoreSpec("unfinished")).expectRefused(t, "unfinished.*manifest")
	})
	step(t, "altered never gives Ready", func(t *testing.T) { altered.expectFailedLoad(t, "checksum") })
	step(t, "truncated never gives Ready", func(t *testing.T) { truncated.expectFailedLoad(t, `damaged.*\d+ bytes`) })

	altered.edit(t, store.restoreSpec(folder))
	truncated.edit(t, store.restoreSpec("truncated.rdb"))
	step(t, "is cured by another source", func(t *testing.T) { altered.expectDigest(t, digest) })
	step(t, "a truncated plain file never gives Ready", func(t *testing.T) { truncated.expectFailedLoad(t, `truncated\.rdb`) })
	step(t, "leaves no half-restored volume", func(t *testing.T) {
		must(ns.get(claims, claimOf("truncated-0-0")))(t)
		ns.delete(t, valkeys, truncated.name)
		ns.awaitAbsent(t, claims, claimOf("truncated-0-0"))
	})
	step(t, "yields to a retained volume", func(t *testing.T) {
		require(t, ns.client(t).answers(altered.service(t, altered.defaultLogin(t)), "SET string changed", okay))
		changed := altered.digest(t)
		deleteInstance(t, altered)
		ns.createInstance(t, altered.name, onePod, withStorage, store.restoreSpec(folder)).expectDigest(t, changed)
	})
}

// TestRestoreOfFile uses testdata/redis-7.2, which Redis 7.2.11 wrote on SAVE while it held the sample.
func TestRestoreOfFile(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	source := ns.createInstance(t, "source", onePod)
	store := ns.newBucket(t)
	ofValkey, ofRedis := source.writeSample(t, wire.Sample{FieldTTLs: true, SecondDatabase: true}), store.upload(t, "redis-7.2")
	folder := source.createBackup(t, "first", store.s3Spec()).awaitCompleted(t).Location.Path
	store.put(t, "valkey.rdb", store.snapshot(t, folder, 0))
	ns.delete(t, valkeys, source.name)

	step(t, "of Redis 7.4 is refused", func(t *testing.T) {
		store.put(t, "newer.rdb", bytes.Replace(store.get(t, "redis-7.2/dump.rdb"), []byte("REDIS0011"), []byte("REDIS0012"), 1))
		ns.createInstance(t, "newer", store.restoreSpec("newer.rdb")).expectRefused(t, `7\.4`)
	})
	step(t, "of Valkey, into failover", func(t *testing.T) {
		in := ns.createInstance(t, "failover", archSpec(v1alpha1.ArchFailover), store.restoreSpec("valkey.rdb"))
		in.expectDigest(t, ofValkey)
		in.promote(t, in.replica(t, 0))
		in.expectDigest(t, ofValkey)
		ns.delete(t, valkeys, in.name)
	})
	cluster := ns.createInstance(t, "cluster", "arch: cluster", onePod, store.restoreSpec("valkey.rdb"))
	step(t, "with several databases, not into a cluster", func(t *testing.T) { cluster.expectFailedLoad(t, "database") })
	step(t, "of Redis 7.2, into a cluster", func(t *testing.T) {
		cluster.change(t, store.restoreSpec("redis-7.2/dump.rdb"))
		checkShards(t, cluster, 3)
		cluster.expectDigest(t, ofRedis)
	})
}
