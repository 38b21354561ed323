//go:build sweep

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The tests of this file are about completed backups that would not restore.

func TestOverlapBackupAppliedAgainKeepsItsFiles(t *testing.T) {
	t.Parallel()
	ns, elsewhere := newNamespace(t), newNamespace(t)
	store, source := ns.newBucket(t), ns.createInstance(t, "source", onePod)
	elsewhere.grantS3(t)
	digest := source.writeSample(t, wire.Sample{})
	original := source.createBackup(t, "first", store.s3Spec(), "deletionPolicy: Delete")
	folder := original.awaitCompleted(t).Location.Path
	files := fmt.Sprint(store.list(t, ""))

	elsewhere.createCopy(t, ns.save(t, valkeyBackups, original.name))
	copied := backup{elsewhere, original.name}
	require(t, equal("the copy's folder", copied.awaitCompleted(t).Location.Path, folder))
	original.remove(t)
	ns.awaitEvent(t, v1alpha1.EventBackupLeft, "still needs the files")
	elsewhere.createInstance(t, "source", onePod, copied.restoreSpec()).expectDigest(t, digest)
	copied.remove(t)
	require(t, equal("what the bucket holds", fmt.Sprint(store.list(t, "")), files))
}

// A replica that missed a move of slots keeps their keys. The first release wrote no sizes to Google Cloud Storage.
func TestOverlapBackupWithStrayKeysAndNoSizesRestores(t *testing.T) {
	t.Parallel()
	const inLastShard = "a"
	ns := newNamespace(t)
	store := ns.newBucket(t)
	cluster := ns.createInstance(t, "cluster", "arch: cluster", onePod, versionSpec(oldestVersion))
	stale := ns.createInstance(t, "stale", onePod, versionSpec(oldestVersion))
	folders := map[*instance]string{}
	for in, value := range map[*instance]string{cluster: "kept", stale: "stale"} {
		in.awaitWhole(t)
		target := in.service(t, in.defaultLogin(t))
		require(t, errors.Join(ns.client(t).answers(target, "SET "+inFirstShard+" kept", okay), ns.client(t).answers(target, "SET "+inLastShard+" "+value, okay)))
		folders[in] = in.createBackup(t, in.name, store.s3Spec()).awaitCompleted(t).Location.Path
		ns.delete(t, valkeys, in.name)
	}
	m, stray := store.manifest(t, folders[cluster]), store.manifest(t, folders[stale]).Shards[0]
	store.put(t, folders[cluster]+"/"+m.Shards[0].File, store.get(t, folders[stale]+"/"+stray.File))
	m.Shards[0].SHA256 = stray.SHA256
	for i := range m.Shards {
		m.Shards[i].Size = -1
	}
	store.put(t, folders[cluster]+manifestFile, must(json.Marshal(m))(t))

	for i, version := range []string{oldestVersion, newestVersion} {
		in := ns.createInstance(t, fmt.Sprint("restored-", i), "arch: cluster", onePod, withStorage, versionSpec(version), store.restoreSpec(folders[cluster]))
		in.expectKept(t, inFirstShard)
		require(t, errors.Join(
			in.answers(t, in.defaultLogin(t), in.primary(t, 0), "DBSIZE", "^1$"),
			in.answers(t, in.defaultLogin(t), in.primary(t, 2), "GET "+inLastShard, "^kept$")))
	}
}
