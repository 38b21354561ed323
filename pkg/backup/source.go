package backup

import (
	"context"
	"errors"
	"path"
	"strings"

	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const largestManifest = 8 << 20

// source is what a restore reads: a backup, or a plain snapshot file described as one.
type source struct {
	Manifest
	folder string
	// plain is true for a file that is not compressed, and has no checksum but the one that the server verifies.
	plain bool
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
	if !strings.HasSuffix(j.Key, ".rdb") {
		folder := strings.TrimSuffix(j.Key, "/"+manifestFile)
		if manifest, err := j.readManifest(ctx, folder); !errors.Is(err, errNoObject) {
			return source{Manifest: manifest, folder: folder}, err
		}
	}
	start, size, err := j.bucket.head(ctx, j.Key, valkey.SnapshotHeaderSize)
	// Some servers show a folder as an empty object.
	if errors.Is(err, errNoObject) || err == nil && len(start) == 0 {
		return source{}, permanentError("%s is neither a folder with a %s nor a snapshot file: correct the path", j.bucket.url(j.Key), manifestFile)
	} else if err != nil {
		return source{}, err
	}
	header, err := valkey.ParseSnapshotHeader(start)
	if err != nil {
		return source{}, permanentError("%s cannot be restored: %v", j.bucket.url(j.Key), err)
	}
	shard := Shard{File: path.Base(j.Key), Size: size, Slots: slots.All(), Version: header.Writer, Memory: header.Memory}
	return source{Manifest: Manifest{Shards: []Shard{shard}}, folder: path.Dir(j.Key), plain: true}, nil
}
