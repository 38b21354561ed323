package backup

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"time"

	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

const (
	// Format is the version of a backup's layout. Within one, fields are only added.
	Format       = 1
	manifestFile = "manifest.json"
)

// Manifest lists a backup's files. It is written last: without it there is no backup.
type Manifest struct {
	Format   int       `json:"format"`
	Created  time.Time `json:"created"`
	Instance string    `json:"instance"`
	Shards   []Shard   `json:"shards"`
}

// Shard is one shard's snapshot.
type Shard struct {
	// File is beside the manifest. Size and SHA256 are its own, as it is stored. Size is -1 where it is not known,
	// as in what the first release saved to Google Cloud Storage.
	File   string `json:"file"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	// Slots holds every slot unless the instance is a cluster.
	Slots     slots.Set              `json:"slots"`
	Version   protocol.ServerVersion `json:"version"`
	Keys      int64                  `json:"keys"`
	Databases int32                  `json:"databases"`
	Memory    int64                  `json:"memory"`
}

// decodeManifest reads a manifest, and refuses one that could not give back every key.
func decodeManifest(content []byte) (Manifest, error) {
	var m Manifest
	err := json.Unmarshal(content, &m)
	switch {
	case m.Format > Format:
		return m, fmt.Errorf("it is of format %d, which needs a newer Valkeeper", m.Format)
	case err != nil:
		return m, fmt.Errorf("it is damaged: %w", err)
	case m.Format < 1:
		return m, errors.New("it is not the manifest of a backup")
	}
	owned := make([]slots.Set, len(m.Shards))
	files := map[string]bool{}
	for i, shard := range m.Shards {
		if shard.File != path.Base(shard.File) || files[shard.File] || shard.SHA256 == "" {
			return m, fmt.Errorf("it is damaged: shard %d has no file of its own with a checksum", i)
		}
		owned[i], files[shard.File] = shard.Slots, true
	}
	if !coverOnce(owned) {
		return m, errors.New("it is damaged: its shards do not hold each slot once")
	}
	return m, nil
}

// coverOnce reports whether every slot is in exactly one of the sets.
func coverOnce(sets []slots.Set) bool {
	union, count := slots.Set{}, 0
	for _, set := range sets {
		union, count = union.Union(set), count+set.Count()
	}
	return count == slots.Total && union.Count() == slots.Total
}

func (m Manifest) contents() task.Contents {
	var c task.Contents
	for _, shard := range m.Shards {
		c.Shards++
		c.Size += max(shard.Size, 0)
		c.Memory += shard.Memory
		c.Databases, c.ShardMemory = max(c.Databases, shard.Databases), max(c.ShardMemory, shard.Memory)
		if shard.Version.AtLeast(protocol.ServerVersion(c.Version)) {
			c.Version = string(shard.Version)
		}
	}
	return c
}
