package backup

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	shardsAtOnce = 8
	// largestWindow is what `zstd` uses at its default level, and bounds the memory that a file can ask for.
	largestWindow = 8 << 20
)

// restore streams each shard to the member that waits for it. It returns what a conversion left out, or "".
func (j *job) restore(ctx context.Context) (string, error) {
	from, err := j.find(ctx)
	if err != nil {
		return "", err
	}
	bundle, err := protocol.ReadBundle(j.bundleFile)
	if err != nil {
		return "", err
	} else if bundle.Restore == nil || bundle.Restore.Attempt != j.Attempt {
		return "", errors.New("the mounted bundle is not that of this restore")
	}
	var loaders []*protocol.Link
	for _, name := range bundle.Restore.Loaders {
		loader, _ := bundle.Member(name)
		loaders = append(loaders, j.peers.Link(loader, bundle.Keys))
	}
	if len(from.toConvert) > 0 {
		return j.spread(ctx, from.toConvert, loaders)
	}
	if len(loaders) != len(from.Shards) {
		return "", permanentError("%s has %d shard(s), and had %d when the restore began", j.bucket.url(j.Key), len(from.Shards), len(loaders))
	}
	loading, ctx := errgroup.WithContext(ctx)
	loading.SetLimit(shardsAtOnce)
	for i, loader := range loaders {
		loading.Go(func() error { return j.restoreShard(ctx, from, from.Shards[i], loader) })
	}
	return "", loading.Wait()
}

func (j *job) restoreShard(ctx context.Context, from source, shard Shard, loader *protocol.Link) error {
	ctx, watchdog := watch(ctx)
	defer watchdog.stop()
	report, err := awaitLoader(ctx, loader, watchdog)
	if err != nil || report.Restore.Load == protocol.Loaded {
		return err
	}
	key := path.Join(from.folder, shard.File)
	body, err := j.openShard(ctx, key, shard)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	j.log.Info("restoring", zap.String("file", shard.File), zap.String("into", loader.Name))

	snapshot, sink := io.Pipe()
	var reading errgroup.Group
	reading.Go(func() error {
		// The member keeps only a stream that ends without an error, so it never serves a file that fails here.
		err := unpack(sink, io.TeeReader(body, watchdog), shard, from.plain, report.Version)
		watchdog.disarm() // The server may take long to load.
		defer sink.CloseWithError(err)
		return err
	})
	err = loader.Load(ctx, protocol.Load{Attempt: j.Attempt, Slots: shard.Slots}, snapshot)
	_ = snapshot.Close() // It never fails.
	readErr := reading.Wait()
	if refusal, refused := errors.AsType[*protocol.RefusalError](err); refused {
		return permanentError("%s cannot load %s: %v", loader.Name, j.bucket.url(key), refusal)
	}
	if readErr != nil && !errors.Is(readErr, io.ErrClosedPipe) {
		return fmt.Errorf("reading %s: %w", j.bucket.url(key), readErr)
	} else if err != nil {
		return fmt.Errorf("sending %s to %s: %w", shard.File, loader.Name, err)
	}
	return nil
}

// openShard starts to read a shard's file. A file of the wrong size is rejected before it is downloaded.
func (j *job) openShard(ctx context.Context, key string, shard Shard) (io.ReadCloser, error) {
	body, size, err := j.bucket.open(ctx, key)
	switch {
	case errors.Is(err, errNoObject):
		return nil, permanentError("the backup is damaged: %s is missing", j.bucket.url(key))
	case err == nil && size >= 0 && shard.Size >= 0 && size != shard.Size:
		_ = body.Close() // Nothing was read.
		return nil, permanentError("the backup is damaged: %s has %d bytes, and should have %d", j.bucket.url(key), size, shard.Size)
	}
	return body, err
}

// awaitLoader waits for a member to answer, and for the end of a load that an earlier pod began.
func awaitLoader(ctx context.Context, loader *protocol.Link, watchdog watchdog) (*protocol.Report, error) {
	for {
		report, err := loader.Poll(ctx, retryPause)
		if err == nil && report.Restore.Load != protocol.Loading {
			return report, nil
		} else if err == nil {
			_, _ = watchdog.Write(nil) // It never fails.
		}
		if cause := pause(ctx, retryPause/10); cause != nil {
			return nil, fmt.Errorf("waiting for %s: %w", loader.Name, errors.Join(cause, err))
		}
	}
}

// unpack writes the snapshot in a stored file, and fails unless the file is the one that the manifest describes.
func unpack(to io.Writer, stored io.Reader, shard Shard, plain bool, server protocol.ServerVersion) error {
	if plain {
		return copySnapshot(to, stored, server)
	}
	sum := sha256.New()
	summed := &recordingReader{Reader: io.TeeReader(stored, sum)}
	decoder, err := zstd.NewReader(summed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(largestWindow))
	if err != nil {
		return err
	}
	defer decoder.Close()
	decoded := &recordingReader{Reader: decoder}
	err = copySnapshot(to, decoded, server)
	switch {
	case summed.err != nil:
		return summed.err // The download failed, which does not mean that the file is damaged.
	case summed.ended && shard.Size > 0 && summed.count.Load() != shard.Size:
		return permanentError("the backup is damaged: it has %d bytes, and should have %d", summed.count.Load(), shard.Size)
	case decoded.err != nil:
		return permanentError("the backup is damaged: it fails its checksum: %v", decoded.err)
	case err == nil && hex.EncodeToString(sum.Sum(nil)) != shard.SHA256:
		return permanentError("the backup is damaged: its checksum is not the manifest's")
	}
	return err
}

func copySnapshot(to io.Writer, snapshot io.Reader, server protocol.ServerVersion) error {
	buffered := bufio.NewReaderSize(snapshot, 256<<10)
	start, err := buffered.Peek(valkey.SnapshotHeaderSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	header, err := valkey.ParseSnapshotHeader(start)
	if err != nil {
		return permanentError("%v", err)
	} else if header.Foreign {
		return permanentError("its format, %s, is that of Redis 7.4 or later, which is converted only from a plain file: name one in spec.restoreFrom.path", header.Format)
	} else if !server.AtLeast(header.OldestReader) {
		return permanentError("Valkey %s cannot read the format %s, which %s wrote: set spec.image to Valkey %s or later", server, header.Format, header.Writer, header.OldestReader)
	}
	_, err = buffered.WriteTo(to)
	return err
}

// recordingReader counts its bytes and records its error, so that a failed copy can be traced to the reader or the
// writer.
type recordingReader struct {
	io.Reader
	// count is atomic because an HTTP client may read on after a request has failed.
	count atomic.Int64
	ended bool
	err   error
}

func (r *recordingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count.Add(int64(n))
	if r.ended = errors.Is(err, io.EOF); err != nil && !r.ended {
		r.err = err
	}
	return n, err
}
