package upstream

import (
	"bufio"
	"context"
	"fmt"
	"strconv"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// Write is one command of a stream.
type Write struct {
	Database int
	Command  valkey.Command
	// End is the offset after it.
	End int64
}

// Chunk is the whole transactions up to a position. It may hold none, since the servers' own talk is left out.
type Chunk struct {
	Writes []Write
	To     Position
}

// chunkSize is where a chunk ends at the latest, unless a transaction is open.
const chunkSize = 256 << 10

// Read hands the writes after a position to emit, until that fails or the context ends.
func (f *Feed) Read(ctx context.Context, from Position, emit func(Chunk) error) error {
	d := &decoder{at: from, whole: from, isSharded: from.Slots.Count() < slots.Total}
	sent := from.Offset
	flush := func() error {
		if d.whole.Offset == sent {
			return nil
		}
		chunk, deletes := d.take()
		if deletes && d.isSharded {
			if err := f.awaitConfirmed(ctx, chunk.To.Offset); err != nil {
				return err
			}
		}
		state := f.current()
		chunk.To.Stream, chunk.To.RunID, sent = state.stream, state.runID, chunk.To.Offset
		return emit(chunk)
	}
	stream := bufio.NewReaderSize(&tail{ctx: ctx, journal: f.journal, offset: from.Offset, idle: flush}, 64<<10)
	for {
		command, size, err := valkey.ReadCommand(stream)
		if err != nil {
			return err
		}
		failure := d.add(command, size)
		if failure != nil || d.size >= chunkSize {
			err = flush()
		}
		if err != nil {
			return err
		} else if failure != nil {
			return failure
		}
	}
}

// awaitConfirmed holds back deletions until the shard is known to have kept its slots. A key that moves away looks like
// one that a client has deleted, and a standby must not drop it.
func (f *Feed) awaitConfirmed(ctx context.Context, offset int64) error {
	for f.current().confirmed < offset {
		shard, err := f.shardIn(f.source.Since(time.Now()))
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil && shard.Moving:
			return ErrResharded
		case err == nil && shard.Err == nil:
			f.confirm(shard)
		case f.hasGap():
			return f.Err()
		default:
			Sleep(ctx, surveyInterval)
		}
	}
	return nil
}

// tail reads a journal as it grows.
type tail struct {
	ctx     context.Context
	journal *journal
	offset  int64
	// idle is called before each wait.
	idle func() error
}

func (t *tail) Read(p []byte) (int, error) {
	for {
		n, grown, err := t.journal.read(p, t.offset)
		if t.offset += int64(n); grown == nil {
			return n, err
		}
		if err := t.idle(); err != nil {
			return 0, err
		}
		select {
		case <-t.ctx.Done():
			return 0, t.ctx.Err()
		case <-grown:
		}
	}
}

// decoder turns a stream's commands into writes.
type decoder struct {
	isSharded bool
	// at is after the last command, and whole after the last that left no transaction open.
	at, whole     Position
	inTransaction bool
	// The first ready of writes are before whole.
	writes      []Write
	ready, size int
}

// ErrStandby is for a source that follows another. Its full copies would empty the instance, and no hold stops its writes.
var ErrStandby = &protocol.FollowerError{Cause: protocol.CannotHold, Message: "the source is a standby itself: follow its source instead. " +
	"If it has only loaded a standby's snapshot, run FUNCTION DELETE " + valkey.BookmarkLibrary + " there"}

const sentinelChannel = "__sentinel__:hello"

func (d *decoder) add(command valkey.Command, size int64) (err error) {
	d.at.Offset += size
	switch name := command.Name(); {
	case name == "", name == "PING", name == "REPLCONF", name == "SCRIPT":
	case name == "PUBLISH" && len(command) > 1 && string(command[1]) == sentinelChannel:
	case name == "SELECT":
		if d.at.Database, err = strconv.Atoi(command.Word(1)); err != nil {
			return fmt.Errorf("%w: SELECT names no database", valkey.ErrProtocol)
		}
	case name == "MULTI", name == "EXEC":
		d.inTransaction = name == "MULTI"
	case name == "FUNCTION" && valkey.IsBookmark(command[len(command)-1]):
		return ErrStandby // Its transaction may have emptied the source.
	case name == "CLUSTER", name == "TRIMSLOTS", name == "RESTORE-ASKING" && d.isSharded:
		return ErrResharded
	default:
		d.writes, d.size = append(d.writes, Write{d.at.Database, command, d.at.Offset}), d.size+command.Size()
	}
	if !d.inTransaction {
		d.whole, d.ready = d.at, len(d.writes)
	}
	return nil
}

func (d *decoder) take() (chunk Chunk, deletes bool) {
	chunk = Chunk{Writes: d.writes[:d.ready:d.ready], To: d.whole}
	d.writes, d.ready, d.size = append([]Write(nil), d.writes[d.ready:]...), 0, 0
	for _, write := range chunk.Writes {
		deletes = deletes || IsDeletion(write.Command)
	}
	return chunk, deletes
}

// IsDeletion reports whether a command is one by which a server also says that a key has expired, been evicted or moved.
func IsDeletion(command valkey.Command) bool {
	name := command.Name()
	return name == "DEL" || name == "UNLINK"
}
