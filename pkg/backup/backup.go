// Package backup is the work of the Jobs that move data between an instance and an S3 bucket.
package backup

import (
	"context"
	"fmt"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/backup/task"
)

// HopelessError is a permanent error: a retry would fail in the same way.
type HopelessError struct{ Cause string }

func (e *HopelessError) Error() string { return e.Cause }

func permanentError(format string, args ...any) error {
	return &HopelessError{Cause: fmt.Sprintf(format, args...)}
}

// job is one run of a task.
type job struct {
	task.Task
	bucket *bucket
	// bundleFile is mounted, so it follows the instance as its members and keys change.
	bundleFile string
	peers      pod.Peers
	log        *zap.Logger
}

// Run carries out a task, and returns what the backup holds.
func Run(ctx context.Context, t task.Task, bundleFile string, log *zap.Logger) (task.Contents, error) {
	opened, err := openBucket(t)
	if err != nil {
		return task.Contents{}, err
	}
	j := &job{Task: t, bucket: opened, bundleFile: bundleFile, log: log}
	var found source
	var leftOut string
	switch t.Verb {
	case task.Save:
		found.Manifest, err = j.save(ctx)
	case task.Inspect:
		found, err = j.find(ctx)
	case task.Restore:
		leftOut, err = j.restore(ctx)
	case task.Delete:
		err = j.bucket.empty(ctx, t.Key)
	default:
		err = permanentError("this image does not know the task %q", t.Verb)
	}
	contents := found.contents()
	contents.Converted, contents.LeftOut = len(found.toConvert) > 0, leftOut
	return contents, err
}
