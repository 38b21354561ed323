package backup

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	shardFilePrefix = "shard-"

	// maxWait is how long a backup waits in all for a failover or a reshard to end.
	maxWait    = 5 * time.Minute
	retryPause = time.Second
	// maxRestarts bounds how often a backup starts again, since each start makes the servers fork.
	maxRestarts = 5
	// catchUpLimit is how long a replica has to reach its primary before the primary serves the backup itself.
	catchUpLimit = 5 * time.Second
	catchUpPoll  = 20 * time.Millisecond
	// confirmLimit is how long the primaries have to show that nothing changed during the backup.
	confirmLimit = 30 * time.Second

	// S3 takes at most 10,000 parts of at least 5 MiB.
	maxParts    = 9000
	minPartSize = 5 << 20
	// bufferBudget is what all shards' parts may take at once.
	bufferBudget = 40 << 20
)

// disturbedError is a transient error caused by the instance, such as a failover. The backup starts again.
type disturbedError struct{ error }

// save makes the backup. One that an earlier pod completed is left as it is.
func (j *job) save(ctx context.Context) (Manifest, error) {
	if manifest, err := j.readManifest(ctx, j.Key); !errors.Is(err, errNoObject) {
		return manifest, err
	}
	for waited, started := time.Duration(0), 0; ; waited += retryPause {
		bundle, err := protocol.ReadBundle(j.bundleFile)
		if err != nil {
			return Manifest{}, err
		}
		shards := j.queryShards(ctx, bundle)
		before, err := layoutOf(shards)
		if err == nil {
			started++
			var manifest Manifest
			manifest, err = j.saveOnce(ctx, bundle, shards, before)
			if _, disturbed := errors.AsType[disturbedError](err); !disturbed {
				return manifest, err
			}
		}
		if waited >= maxWait || started > maxRestarts {
			return Manifest{}, err
		}
		j.log.Info("waiting to start again", zap.Error(err))
		if err := pause(ctx, retryPause); err != nil {
			return Manifest{}, err
		}
	}
}

func pause(ctx context.Context, wait time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(wait):
		return nil
	}
}

func (j *job) queryShards(ctx context.Context, bundle *protocol.Bundle) []election.Shard {
	shards := make([]election.Shard, shardCount(bundle))
	var asking sync.WaitGroup
	for i := range shards {
		asking.Go(func() { shards[i] = j.peers.Query(ctx, bundle.Shard(i), bundle.Keys) })
	}
	asking.Wait()
	return shards
}

// saveOnce stores every shard, and then the manifest if nothing has changed meanwhile.
func (j *job) saveOnce(ctx context.Context, bundle *protocol.Bundle, shards []election.Shard, before layout) (Manifest, error) {
	manifest := Manifest{Format: Format, Created: time.Now().UTC().Truncate(time.Second), Instance: bundle.Instance, Shards: make([]Shard, len(shards))}
	partSize := int64(minPartSize)
	for i, shard := range shards {
		// A snapshot is no larger than the memory that it came from.
		partSize = max(partSize, shard.Find(before[i].primary).Report.Gauges.UsedMemory/maxParts)
	}
	// Each attempt uses its own file names, so that a pod which was presumed lost cannot overwrite its successor's files.
	attempt := strings.ToLower(rand.Text()[:8])
	saving, savingCtx := errgroup.WithContext(ctx)
	saving.SetLimit(int(max(bufferBudget/(partsAtOnce*partSize), 1)))
	for i, shard := range shards {
		entry := &manifest.Shards[i]
		entry.File, entry.Slots = fmt.Sprintf("%s%d-%s.rdb.zst", shardFilePrefix, i, attempt), before[i].slots
		saving.Go(func() error {
			from := j.chooseDonor(savingCtx, bundle, i, shard.Find(before[i].primary))
			return j.saveShard(savingCtx, bundle, from, entry, partSize)
		})
	}
	err := saving.Wait()
	if err == nil {
		err = j.confirm(ctx, bundle, before)
	}
	if err != nil {
		j.discard(ctx, manifest)
		return Manifest{}, err
	}
	// From here on the files stay whatever happens: the manifest may be written even if the request reports an error.
	content, err := json.MarshalIndent(manifest, "", "  ")
	if err != nil {
		return Manifest{}, err
	}
	return manifest, j.bucket.write(ctx, path.Join(j.Key, manifestFile), content)
}

// confirm checks that the layout is still the same. It retries, because a primary may be slow to answer just after a
// fork, and that should not waste the whole transfer.
func (j *job) confirm(ctx context.Context, bundle *protocol.Bundle, before layout) error {
	for deadline := time.Now().Add(confirmLimit); ; {
		after, err := layoutOf(j.queryShards(ctx, bundle))
		switch {
		case err == nil && after.equal(before):
			return nil
		case err == nil:
			return disturbedError{errors.New("a primary changed or slots moved during the backup")}
		case time.Now().After(deadline):
			return disturbedError{fmt.Errorf("at the end of the backup, %w", err)}
		}
		if err := pause(ctx, retryPause); err != nil {
			return err
		}
	}
}

// discard removes the files that an attempt has finished.
func (j *job) discard(ctx context.Context, manifest Manifest) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	for _, shard := range manifest.Shards {
		if shard.SHA256 != "" {
			_ = j.bucket.remove(ctx, path.Join(j.Key, shard.File)) // A file that stays is in no manifest, and is deleted with the folder.
		}
	}
}

// chooseDonor spares the primary a fork if a replica has all that was acknowledged when the backup began.
func (j *job) chooseDonor(ctx context.Context, bundle *protocol.Bundle, index int, primary election.Member) election.Member {
	for deadline := time.Now().Add(catchUpLimit); ; {
		shard := j.peers.Query(ctx, bundle.Shard(index), bundle.Keys)
		if replica, ok := donor(shard, primary.Name, primary.Report.Gauges.Offset); ok {
			return replica
		}
		// A replica that is silent now may only be slow to answer.
		if len(shard) == 1 || time.Now().After(deadline) || pause(ctx, catchUpPoll) != nil {
			return primary
		}
	}
}

func (j *job) saveShard(ctx context.Context, bundle *protocol.Bundle, from election.Member, entry *Shard, partSize int64) error {
	ctx, watchdog := watch(ctx)
	defer watchdog.stop()
	member, _ := bundle.Member(from.Name)
	secure, err := pod.ClientTLS(bundle.TLS)
	if err != nil {
		return err
	}
	server := valkey.Target{
		Network: "tcp", Address: protocol.Endpoint{Host: member.IP, Port: bundle.TLS.Ports().Main()}.String(), TLS: secure,
		Username: protocol.BackupAccount, Password: bundle.Keys[0].Password(protocol.BackupAccount),
	}
	j.log.Info("saving", zap.Int("shard", member.Shard), zap.String("from", from.Name))

	compressed, sink := io.Pipe()
	sum := sha256.New()
	var streams errgroup.Group
	var stored int64
	streams.Go(func() error {
		err := compress(io.MultiWriter(sum, watchdog, sink), func(w io.Writer) error {
			return valkey.Snapshot(ctx, server, from.Report.Version, io.MultiWriter(watchdog, w))
		})
		if err != nil {
			// Wrapped, since the S3 client would take a bare io.ErrUnexpectedEOF for the end of the data.
			err = disturbedError{fmt.Errorf("reading the snapshot of %s: %w", from.Name, err)}
		}
		defer sink.CloseWithError(err)
		return err
	})
	stored, err = j.bucket.upload(ctx, path.Join(j.Key, entry.File), compressed, partSize)
	if _, disturbed := errors.AsType[disturbedError](err); err != nil && !disturbed {
		watchdog.cancel(err)
	}
	_ = compressed.Close() // It never fails.
	if snapshotErr := streams.Wait(); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if snapshotErr != nil {
		return snapshotErr
	}
	gauges := from.Report.Gauges
	entry.Size, entry.SHA256, entry.Version = stored, hex.EncodeToString(sum.Sum(nil)), from.Report.Version
	entry.Keys, entry.Databases, entry.Memory = gauges.Keys, gauges.Databases, gauges.DataMemory
	return nil
}

func compress(to io.Writer, fill func(io.Writer) error) error {
	encoder, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	if err != nil {
		return err
	}
	if err := fill(encoder); err != nil {
		return err
	}
	return encoder.Close()
}
