package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	// silenceLimit outlasts a flush or a fork. A primary that is replaced ends the connection's context much sooner.
	silenceLimit = 10 * time.Minute
	replicaWait  = time.Second
	// A primary that gets no writes still has its bookmark moved, or it would fall out of the source's backlog.
	staleBytes = 256 << 10
	staleAfter = 5 * time.Second
)

// Writer is a connection to each primary of an instance. After an error it must be closed.
type Writer struct {
	nodes     []*node
	owners    [slots.Total]*node
	isCluster bool
	limits    valkey.Limits
	// latest returns the target as it is now.
	latest func() Target
	places map[string]valkey.KeyPlaces
}

// node is one primary.
type node struct {
	Primary
	session *valkey.Session
	// mark is the bookmark that goes with the batch.
	mark  bookmark
	batch valkey.Batch
	// stored is the sum of the offsets in the server's bookmark.
	stored   int64
	storedAt time.Time
}

// Connect logs in to the primaries. The connections last until Close, or until the context ends.
func Connect(ctx context.Context, target Target, latest func() Target) (*Writer, error) {
	w := &Writer{isCluster: target.IsCluster, latest: latest, places: map[string]valkey.KeyPlaces{}}
	for _, primary := range target.Primaries {
		n := &node{Primary: primary, batch: valkey.Batch{FailureKey: ownKey(primary.Slots[0].First, "failure")}}
		w.nodes = append(w.nodes, n)
		for _, owned := range primary.Slots {
			for slot := owned.First; slot <= owned.Last; slot++ {
				w.owners[slot] = n
			}
		}
	}
	err := w.each(func(n *node) (err error) {
		n.session, err = valkey.Open(ctx, valkey.Target{
			Network: "tcp", Address: n.Address, Username: protocol.FollowerAccount, Password: target.Password, TLS: target.TLS,
		}, silenceLimit)
		return err
	})
	if err != nil {
		w.Close()
		return nil, err
	}
	context.AfterFunc(ctx, w.Close)
	return w, nil
}

// Close ends the connections.
func (w *Writer) Close() {
	for _, n := range w.nodes {
		if n.session != nil {
			n.session.Close()
		}
	}
}

// each runs a function for all primaries at once.
func (w *Writer) each(run func(*node) error) error {
	errs := make([]error, len(w.nodes))
	var running sync.WaitGroup
	for i, n := range w.nodes {
		running.Go(func() { errs[i] = n.explain(run(n)) })
	}
	running.Wait()
	return cmp.Or(errs...)
}

func (n *node) explain(err error) error {
	_, explained := errors.AsType[*protocol.FollowerError](err)
	if failure, failed := errors.AsType[*valkey.FailedCommandError](err); failed {
		return flawOf(failure)
	} else if err == nil || explained {
		return err
	} else if errors.Is(err, valkey.ErrOutOfMemory) {
		return doesNotFit("the source's data has filled " + n.Name + " to its maxmemory")
	}
	return fmt.Errorf("%s: %w", n.Name, err)
}

// TakeOver shuts out any other follower. It must come before Assess, if the writer is to write.
func (w *Writer) TakeOver() error {
	return w.each(func(n *node) error {
		if err := n.session.TakeOver(protocol.FollowerAccount); err != nil {
			return err
		}
		return n.session.BeginImport()
	})
}

// Assess reads the bookmarks. They count for nothing while clients can write, or if they are older than the yielding of
// the instance's data.
func (w *Writer) Assess(clientsWrite bool, yielded int64, mayReplace bool) (Contents, error) {
	findings := make([]finding, len(w.nodes))
	err := w.each(func(n *node) (err error) {
		f := &findings[slices.Index(w.nodes, n)]
		if *f, err = n.inspect(); clientsWrite || f.mark != nil && f.mark.Yielded != yielded {
			f.mark = nil
		}
		return err
	})
	if err == nil {
		w.limits, err = w.nodes[0].session.Limits(w.isCluster)
	}
	return assess(findings, mayReplace), err
}

func (n *node) inspect() (finding, error) {
	f := finding{slots: n.Slots}
	server, err := n.session.Node()
	if err != nil {
		return f, err
	} else if !server.IsPrimary {
		return f, errors.New("it is no longer the primary")
	}
	var stored []byte
	f.keys = server.KeyCount()
	if stored, f.libraries, err = n.session.Bookmark(); err != nil || stored == nil {
		return f, err
	}
	if err := json.Unmarshal(stored, &n.mark); err != nil {
		return f, fmt.Errorf("reading its bookmark: %w", err)
	} else if n.mark.Format != bookmarkFormat {
		return f, errLaterFormat
	}
	f.mark, n.stored, n.storedAt = &n.mark, n.offsets(), time.Now()
	f.failure, err = n.session.Failure(n.batch.FailureKey)
	return f, err
}

func (n *node) offsets() (sum int64) {
	for _, stream := range n.mark.Streams {
		sum += stream.Offset
	}
	return sum
}

func (n *node) encodedMark() []byte {
	encoded, _ := json.Marshal(n.mark) // Its types always encode.
	return encoded
}

func (n *node) commit() error {
	n.stored, n.storedAt = n.offsets(), time.Now()
	return n.session.Commit(&n.batch, n.encodedMark())
}

// Pending returns about how many bytes wait for a Commit.
func (w *Writer) Pending() (size int) {
	for _, n := range w.nodes {
		size += n.batch.Size()
	}
	return size
}

// Commit sends what has been applied. syncedAt is when the source was last known to have no more.
func (w *Writer) Commit(syncedAt time.Time) error {
	return w.each(func(n *node) error {
		if n.batch.Size() == 0 && n.offsets()-n.stored < staleBytes && (time.Since(n.storedAt) < staleAfter || syncedAt.Equal(n.mark.SyncedAt)) {
			return nil
		}
		n.mark.SyncedAt = syncedAt
		return n.commit()
	})
}

var errReplicasBehind = errors.New("its replicas are behind")

func (w *Writer) replicasOf(n *node) int {
	primaries := w.latest().Primaries
	if i := slices.IndexFunc(primaries, func(p Primary) bool { return p.Name == n.Name }); i >= 0 {
		return primaries[i].Replicas
	}
	return n.Replicas
}

// awaitReplicas fails unless every replica that keeps up has all that was committed.
func (w *Writer) awaitReplicas(n *node) error {
	reached, err := n.session.AwaitReplicas(w.replicasOf(n), replicaWait)
	if err == nil && !reached {
		return errReplicasBehind
	}
	return err
}

// amend commits with a change to every bookmark, and waits for the replicas.
func (w *Writer) amend(change func(*bookmark)) error {
	return w.each(func(n *node) error {
		change(&n.mark)
		if err := n.commit(); err != nil {
			return err
		}
		return w.awaitReplicas(n)
	})
}

// NoteHold stores whether the source's writes may be held for good, and takes back a Seal that has reached only some
// primaries.
func (w *Writer) NoteHold(holds bool) error {
	return w.amend(func(mark *bookmark) { mark.Holds, mark.Final = holds, nil })
}

// Settle waits until the replicas have every write.
func (w *Writer) Settle() error { return w.amend(func(*bookmark) {}) }

// Seal ends following. After Settle, one primary's bookmark is enough to tell of it.
func (w *Writer) Seal(outcome protocol.CutoverOutcome) error {
	return w.amend(func(mark *bookmark) { mark.Final = &outcome })
}

// Keys counts the instance's by database.
func (w *Writer) Keys() (map[int]int64, error) {
	counts := map[int]int64{}
	var counting sync.Mutex
	return counts, w.each(func(n *node) error {
		server, err := n.session.Node()
		counting.Lock()
		defer counting.Unlock()
		for database, keys := range server.Keys {
			counts[database] += keys
		}
		return err
	})
}

// DropBookmarks leaves the instance with only the source's data.
func (w *Writer) DropBookmarks() error {
	return w.each(func(n *node) error { return n.session.DropBookmark(n.batch.FailureKey) })
}

// StartOver empties the instance for snapshots that end at the positions.
func (w *Writer) StartOver(id, yielded int64, positions []upstream.Position, takenAt time.Time) error {
	return w.each(func(n *node) error {
		n.mark = bookmark{Format: bookmarkFormat, Copy: id, Yielded: yielded, Slots: n.Slots, SyncedAt: takenAt}
		for _, position := range positions {
			n.mark.Streams = append(n.mark.Streams, progress{position, position.Offset})
		}
		n.batch = valkey.Batch{FailureKey: n.batch.FailureKey}
		return n.session.StartOver(n.encodedMark())
	})
}
