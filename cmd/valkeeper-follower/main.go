// Command valkeeper-follower is the one process of the pod that follows an instance's spec.source.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"go.uber.org/zap"
	_ "golang.org/x/crypto/x509roots/fallback" // The image has no CA certificates.

	"valkeeper.dev/valkeeper/pkg/agent/followerd"
	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/logging"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func main() {
	// Little stays alive for long, so the heap may grow far before a collection, but not beyond what the pod requests.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(100 << 20)

	here := pod.Pod{
		Name: os.Getenv("POD_NAME"), Namespace: os.Getenv("VALKEEPER_NAMESPACE"),
		DataDir: protocol.DataDir, RunDir: protocol.RunDir, BundleDir: protocol.BundleDir, Log: logging.New(zap.InfoLevel).Named("follower"),
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err := followerd.Run(ctx, here)
	stop()
	if err != nil {
		here.Log.Error("exiting", zap.Error(err))
		// The kubelet copies this file into the pod's status, from where the operator reports it.
		_ = os.WriteFile("/dev/termination-log", []byte(err.Error()), 0o600)
		os.Exit(1)
	}
}
