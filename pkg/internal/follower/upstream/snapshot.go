package upstream

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"valkeeper.dev/valkeeper/pkg/valkey"
)

// Snapshot is one shard's data on disk, and the writes after it.
type Snapshot struct {
	Position Position
	Feed     *Feed
	file     *os.File
	size     int64
}

// Open reads the snapshot from its start.
func (s Snapshot) Open() io.Reader { return io.NewSectionReader(s.file, 0, s.size) }

// Discard frees the file. The Feed goes on.
func (s Snapshot) Discard() { _ = s.file.Close() }

// Download takes a snapshot of every shard, or of none.
func (s *Source) Download(ctx context.Context, survey Survey) ([]Snapshot, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	snapshots := make([]Snapshot, len(survey.Shards))
	var downloading sync.WaitGroup
	for i, shard := range survey.Shards {
		downloading.Go(func() {
			var err error
			// A replica that cannot give a snapshot leaves the primary.
			for _, server := range shard.servers() {
				if snapshots[i], err = s.download(ctx, shard, server); err == nil || ctx.Err() != nil {
					break
				}
			}
			if err != nil {
				fail(err)
			}
		})
	}
	downloading.Wait()
	if ctx.Err() == nil {
		return snapshots, nil
	}
	for _, snapshot := range snapshots {
		if snapshot.Feed != nil {
			snapshot.Feed.Close()
			snapshot.Discard()
		}
	}
	return nil, context.Cause(ctx)
}

func (s *Source) download(ctx context.Context, shard Shard, server Server) (Snapshot, error) {
	session, err := s.Open(ctx, server.Address, linkSilence)
	if err != nil {
		return Snapshot{}, err
	}
	defer context.AfterFunc(ctx, session.Close)()
	head, _ := shard.Head()
	snapshot := Snapshot{Position: Position{Slots: shard.Slots, RunID: head.RunID}}
	if snapshot.file, err = scratchFile(s.scratch); err == nil {
		err = snapshot.receive(session, server)
	}
	if err != nil {
		session.Close()
		snapshot.Discard()
		return Snapshot{}, s.explain(server.Address, err)
	}
	snapshot.Feed = s.startFeed(snapshot.Position.Offset, snapshot.Position, &link{session, server})
	return snapshot, nil
}

func (s *Snapshot) receive(session *valkey.Session, server Server) (err error) {
	const buffer, head = 1 << 20, 4096
	to := bufio.NewWriterSize(s.file, buffer)
	s.Position.Stream, s.Position.Offset, err = session.FullSync(server.Valkey, to)
	if err = errors.Join(err, to.Flush()); err != nil {
		return err
	}
	if s.size, err = s.file.Seek(0, io.SeekCurrent); err != nil {
		return err
	}
	start, err := io.ReadAll(io.LimitReader(s.Open(), head))
	s.Position.Database = valkey.StreamDatabase(start)
	return err
}
