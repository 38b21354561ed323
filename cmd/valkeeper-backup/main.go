// Command valkeeper-backup is the one process of the Jobs that save, inspect, restore and delete backups.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"
	_ "golang.org/x/crypto/x509roots/fallback" // The image has no CA certificates.

	"valkeeper.dev/valkeeper/pkg/backup"
	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/logging"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func main() {
	// Nearly all of the heap is a few large buffers, which must not wait for it to double before they are collected.
	debug.SetMemoryLimit(70 << 20)

	log, began := logging.New(zap.InfoLevel).Named("backup"), time.Now()
	answer, err := run(log)
	code := 0
	if err == nil {
		log.Info("done", zap.Float64("seconds", time.Since(began).Seconds()), zap.Int64("peakMemoryBytes", peakMemory()))
	} else {
		log.Error("failed", zap.Error(err))
		answer, code = []byte(err.Error()), 1
	}
	if _, isHopeless := errors.AsType[*backup.HopelessError](err); isHopeless {
		code = task.ExitHopeless
	}
	// The kubelet copies this file into the pod's status, where the operator reads it.
	if err := os.WriteFile("/dev/termination-log", answer, 0o600); err != nil {
		log.Error("cannot leave the result", zap.Error(err))
		code = 1
	}
	os.Exit(code)
}

func run(log *zap.Logger) ([]byte, error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	var work task.Task
	if err := json.Unmarshal([]byte(os.Getenv(task.Variable)), &work); err != nil {
		return nil, fmt.Errorf("reading %s, which the operator sets: %w", task.Variable, err)
	}
	contents, err := backup.Run(ctx, work, filepath.Join(protocol.BundleDir, protocol.BundleFile), log)
	if err != nil {
		return nil, err
	}
	return json.Marshal(contents)
}

// peakMemory returns the most that the process has had resident, or 0 if the system does not say.
func peakMemory() int64 {
	status, _ := os.ReadFile("/proc/self/status")
	_, after, _ := strings.Cut(string(status), "VmHWM:")
	number, _, _ := strings.Cut(after, "kB")
	kibibytes, _ := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
	return kibibytes << 10
}
