//go:build sweep

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The tests of this file are about completed backups that would not restore.

func TestOverlapBackupAppliedAgainKeepsItsFiles(t *testing.T) {
	t.Parallel()
	ns, elsewhere := fw.NewNamespace(t), fw.NewNamespace(t)
	store, source := ns.NewBucket(t), ns.CreateInstance(t, "source", fw.OnePod)
	elsewhere.GrantS3(t)
	digest := source.WriteSample(t, wire.Sample{})
	original := source.CreateBackup(t, "first", store.S3Spec(), "deletionPolicy: Delete")
	folder := original.AwaitCompleted(t).Location.Path
	files := fmt.Sprint(store.List(t, ""))

	elsewhere.CreateCopy(t, ns.Save(t, fw.ValkeyBackups, original.Name))
	copied := fw.Backup{NS: elsewhere, Name: original.Name}
	fw.Require(t, fw.Equal("the copy's folder", copied.AwaitCompleted(t).Location.Path, folder))
	original.Remove(t)
	ns.AwaitEvent(t, v1alpha1.EventBackupLeft, "still needs the files")
	elsewhere.CreateInstance(t, "source", fw.OnePod, copied.RestoreSpec()).ExpectDigest(t, digest)
	copied.Remove(t)
	fw.Require(t, fw.Equal("what the bucket holds", fmt.Sprint(store.List(t, "")), files))
}

// A replica that missed a move of slots keeps their keys. The first release wrote no sizes to Google Cloud Storage.
func TestOverlapBackupWithStrayKeysAndNoSizesRestores(t *testing.T) {
	t.Parallel()
	const inLastShard = "a"
	ns := fw.NewNamespace(t)
	store := ns.NewBucket(t)
	cluster := ns.CreateInstance(t, "cluster", "arch: cluster", fw.OnePod, fw.VersionSpec(fw.OldestVersion))
	stale := ns.CreateInstance(t, "stale", fw.OnePod, fw.VersionSpec(fw.OldestVersion))
	folders := map[*fw.Instance]string{}
	for in, value := range map[*fw.Instance]string{cluster: "kept", stale: "stale"} {
		in.AwaitWhole(t)
		target := in.Service(t, in.DefaultLogin(t))
		fw.Require(t, errors.Join(ns.Client(t).Answers(target, "SET "+fw.InFirstShard+" kept", fw.OK), ns.Client(t).Answers(target, "SET "+inLastShard+" "+value, fw.OK)))
		folders[in] = in.CreateBackup(t, in.Name, store.S3Spec()).AwaitCompleted(t).Location.Path
		ns.Delete(t, fw.Valkeys, in.Name)
	}
	m, stray := store.Manifest(t, folders[cluster]), store.Manifest(t, folders[stale]).Shards[0]
	store.Put(t, folders[cluster]+"/"+m.Shards[0].File, store.Get(t, folders[stale]+"/"+stray.File))
	m.Shards[0].SHA256 = stray.SHA256
	for i := range m.Shards {
		m.Shards[i].Size = -1
	}
	store.Put(t, folders[cluster]+fw.ManifestFile, fw.Must(json.Marshal(m))(t))

	for i, version := range []string{fw.OldestVersion, fw.NewestVersion} {
		in := ns.CreateInstance(t, fmt.Sprint("restored-", i), "arch: cluster", fw.OnePod, fw.WithStorage, fw.VersionSpec(version), store.RestoreSpec(folders[cluster]))
		in.ExpectKept(t, fw.InFirstShard)
		fw.Require(t, errors.Join(
			in.Answers(t, in.DefaultLogin(t), in.Primary(t, 0), "DBSIZE", "^1$"),
			in.Answers(t, in.DefaultLogin(t), in.Primary(t, 2), "GET "+inLastShard, "^kept$")))
	}
}
