package apply

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
	"valkeeper.dev/valkeeper/pkg/internal/rdb"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// CheckFit says what the instance cannot hold, as far as a survey of the source shows it.
func (w *Writer) CheckFit(source upstream.Survey) error {
	byDatabase, _ := source.Keys()
	for _, database := range slices.Backward(slices.Sorted(maps.Keys(byDatabase))) {
		if err := w.checkDatabase(database); err != nil {
			return err
		}
	}
	var data, room int64
	for _, shard := range source.Shards {
		head, _ := shard.Head()
		data += head.DataMemory
	}
	for _, n := range w.nodes {
		server, err := n.session.Node()
		if err != nil || server.MaxMemory == 0 {
			return n.explain(err)
		}
		room += server.MaxMemory
	}
	// The same keys may take less room in another version, so a near miss is left to be tried.
	if data > room+room/4 {
		return doesNotFit(fmt.Sprintf("the source holds %d MiB, and the instance has room for %d MiB", data>>20, room>>20))
	}
	return nil
}

func (w *Writer) checkDatabase(database int) error {
	switch {
	case database < w.limits.Databases:
		return nil
	case !w.isCluster:
		return cannotHold("the source has keys in database %d: set databases to %d or more in spec.config", database, database+1)
	case w.nodes[0].Version.AtLeast("9"):
		return cannotHold("the source has keys in database %d: set cluster-databases to %d or more in spec.config", database, database+1)
	}
	return cannotHold("the source has keys in database %d, and a cluster of Valkey 8 has only database 0: use Valkey 9, with cluster-databases in spec.config", database)
}

// CheckSnapshot says what the instance cannot hold, as far as reading a snapshot shows it.
func (w *Writer) CheckSnapshot(snapshot upstream.Snapshot) error {
	return w.walk(snapshot, func(rdb.Entry, []byte) error { return nil })
}

// walk visits a snapshot's entries, and keys together with their payload for RESTORE.
func (w *Writer) walk(snapshot upstream.Snapshot, visit func(rdb.Entry, []byte) error) error {
	reader, err := rdb.NewReader(snapshot.Open())
	var payload []byte
	for err == nil {
		var entry rdb.Entry
		if entry, err = reader.Next(); errors.Is(err, io.EOF) {
			return nil
		}
		switch {
		case err != nil:
		case valkey.IsBookmark(entry.Code):
			err = upstream.ErrStandby
		case entry.Kind != rdb.Key:
			err = visit(entry, nil)
		// A shard may hold keys that a move has left behind, and that no client sees.
		case snapshot.Position.Slots.Contains(slots.OfKey(entry.Key)):
			payload = entry.Repack(w.packing()).AppendDump(payload[:0])
			if err = w.checkKey(entry, len(payload)); err == nil {
				err = visit(entry, payload)
			}
		}
	}
	_, unsupported := errors.AsType[*rdb.UnsupportedError](err)
	if _, corrupt := errors.AsType[*rdb.CorruptError](err); unsupported || corrupt {
		return cannotHold("the source's snapshot cannot be loaded: %v", err)
	}
	return err
}

func (w *Writer) packing() rdb.Packing { return rdb.PackingOf(w.nodes[0].Version) }

func (w *Writer) checkKey(entry rdb.Entry, size int) error {
	if version := w.nodes[0].Version; entry.HasFieldExpiry() && !version.AtLeast("9") {
		return cannotHold("the hash %.200q has fields that expire, which Valkey %s cannot hold: set spec.image to Valkey 9 or later", entry.Key, version)
	} else if int64(size) > w.limits.LargestValue {
		return cannotHold("the key %.200q takes %d MiB: set proto-max-bulk-len and client-query-buffer-limit above that in spec.config", entry.Key, size>>20)
	}
	return w.checkDatabase(entry.DB)
}
