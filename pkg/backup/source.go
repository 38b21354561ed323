package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/internal/rdb"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const largestManifest = 8 << 20

// source is what a restore reads: a backup, or plain snapshot files described as one.
type source struct {
	Manifest
	folder string
	// plain is true for a file that is not compressed, and has no checksum but the one that the server verifies.
	plain bool
	// toConvert has the keys of the files, unless servers load them as they are.
	toConvert []string
}

func (j *job) readManifest(ctx context.Context, folder string) (Manifest, error) {
	key := path.Join(folder, manifestFile)
	content, _, err := j.bucket.head(ctx, key, largestManifest)
	if err != nil {
		return Manifest{}, err
	}
	manifest, err := decodeManifest(content)
	if err != nil {
		return Manifest{}, permanentError("%s cannot be used: %v", j.bucket.url(key), err)
	}
	return manifest, nil
}

// find works out what the task's key is.
func (j *job) find(ctx context.Context) (source, error) {
	if j.Files != nil {
		return j.findFiles(ctx)
	}
	if !strings.HasSuffix(j.Key, ".rdb") {
		folder := strings.TrimSuffix(j.Key, "/"+manifestFile)
		if manifest, err := j.readManifest(ctx, folder); !errors.Is(err, errNoObject) {
			return source{Manifest: manifest, folder: folder}, err
		}
	}
	shard, header, err := j.describeFile(ctx, j.Key)
	if errors.Is(err, errNoObject) {
		return source{}, permanentError("%s is neither a folder with a %s nor a snapshot file: correct the path", j.bucket.url(j.Key), manifestFile)
	} else if err != nil {
		return source{}, err
	}
	found := source{Manifest: Manifest{Shards: []Shard{shard}}, folder: path.Dir(j.Key), plain: true}
	if header.Foreign {
		found.toConvert = []string{j.Key}
	}
	return found, nil
}

// findFiles looks at the start of each of the task's files.
func (j *job) findFiles(ctx context.Context) (source, error) {
	found := source{plain: true}
	for i, file := range *j.Files {
		key := task.Key(j.Key, file)
		if first := slices.Index(found.toConvert, key); first >= 0 {
			return source{}, permanentError("spec.restoreFrom.paths[%d] and [%d] are both %s: list each file once", first, i, j.bucket.url(key))
		}
		shard, _, err := j.describeFile(ctx, key)
		if errors.Is(err, errNoObject) {
			return source{}, permanentError("spec.restoreFrom.paths[%d]: there is no snapshot file %s: upload it, or correct the path", i, j.bucket.url(key))
		} else if err != nil {
			return source{}, fmt.Errorf("spec.restoreFrom.paths[%d]: %w", i, err)
		}
		found.Shards, found.toConvert = append(found.Shards, shard), append(found.toConvert, key)
	}
	return found, nil
}

// describeFile reads the start of a plain snapshot file.
func (j *job) describeFile(ctx context.Context, key string) (Shard, valkey.SnapshotHeader, error) {
	start, size, err := j.bucket.head(ctx, key, valkey.SnapshotHeaderSize)
	if err == nil && len(start) == 0 {
		err = errNoObject // Some servers show a folder as an empty object.
	}
	if err != nil {
		return Shard{}, valkey.SnapshotHeader{}, err
	}
	header, err := valkey.ParseSnapshotHeader(start)
	if err == nil && (header.Foreign || j.Files != nil) {
		_, err = rdb.NewReader(bytes.NewReader(start)) // It refuses a format that it cannot convert.
	}
	if err != nil {
		return Shard{}, header, permanentError("%s cannot be restored: %v", j.bucket.url(key), err)
	}
	return Shard{File: path.Base(key), Size: size, Slots: slots.All(), Version: header.Writer, Memory: header.Memory}, header, nil
}
