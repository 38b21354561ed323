package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// errAbandoned ends the other members' streams once the conversion or one member has failed.
var errAbandoned = errors.New("the restore was abandoned")

// spread converts files, and streams the result to every loader at once. It returns what was left out. It reads the
// files even if an earlier pod has loaded every shard, since that pod's answer was lost.
func (j *job) spread(ctx context.Context, files []string, loaders []*protocol.Link) (string, error) {
	ctx, watchdog := watch(ctx)
	defer watchdog.stop()
	shards, oldest := make([]io.Writer, len(loaders)), protocol.ServerVersion("")
	for i, loader := range loaders {
		report, err := awaitLoader(ctx, loader, watchdog)
		if err != nil {
			return "", err
		}
		if report.Restore.Load == protocol.Loaded {
			shards[i] = io.Discard
		}
		if oldest == "" || oldest.AtLeast(report.Version) {
			oldest = report.Version
		}
	}

	var sending sync.WaitGroup
	var sinks []*io.PipeWriter
	sendErrs := make([]error, len(loaders))
	for i, loader := range loaders {
		if shards[i] != nil {
			continue
		}
		snapshot, sink := io.Pipe()
		shards[i], sinks = sink, append(sinks, sink)
		sending.Go(func() {
			sendErrs[i] = loader.Load(ctx, protocol.Load{Attempt: j.Attempt, Slots: slots.Even(i, len(loaders))}, snapshot)
			_ = snapshot.Close() // It never fails.
		})
	}
	converted := newConversion(shards, oldest)
	leftOut, err := j.convert(ctx, converted, files, watchdog)
	watchdog.disarm() // The servers may take long to load.
	// A member keeps only a stream that ends without an error, so none keeps anything unless every file was sound.
	var ending error
	if err != nil {
		ending = errAbandoned
	}
	for _, sink := range sinks {
		_ = sink.CloseWithError(ending) // It never fails.
	}
	sending.Wait()
	if err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return "", err
	}
	for i, sendErr := range sendErrs {
		if refusal, refused := errors.AsType[*protocol.RefusalError](sendErr); refused {
			return "", permanentError("%s cannot load its part of %s: %s", loaders[i].Name, j.bucket.url(j.Key), converted.needs.explain(refusal.Error()))
		} else if sendErr != nil && !errors.Is(sendErr, errAbandoned) {
			err = fmt.Errorf("sending its snapshot to %s: %w", loaders[i].Name, sendErr)
		}
	}
	return leftOut, err
}

func (j *job) convert(ctx context.Context, into *conversion, files []string, watchdog watchdog) (string, error) {
	for _, key := range files {
		body, _, err := j.bucket.open(ctx, key)
		if err != nil {
			return "", err
		}
		j.log.Info("converting", zap.String("file", key))
		err = into.add(j.bucket.url(key), io.TeeReader(body, watchdog))
		_ = body.Close() // It was only read.
		if err != nil {
			return "", err
		}
	}
	return into.finish(j.Files != nil)
}
