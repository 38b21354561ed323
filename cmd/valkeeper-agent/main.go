// Command valkeeper-agent is PID 1 of every member and Sentinel pod.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/agent/console"
	"valkeeper.dev/valkeeper/pkg/agent/member"
	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/agent/sentinel"
	"valkeeper.dev/valkeeper/pkg/logging"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func main() {
	// The agent shares the server's memory limit and does next to nothing, so it keeps one thread and a small heap.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(25)
	runtime.MemProfileRate = 0

	here := pod.Pod{
		Name: os.Getenv("POD_NAME"), Namespace: os.Getenv("VALKEEPER_NAMESPACE"),
		IPs: strings.Split(os.Getenv("POD_IPS"), ","), Server: "valkey-server", Storage: protocol.Storage(os.Getenv(protocol.StorageVariable)),
		DataDir: protocol.DataDir, RunDir: protocol.RunDir, BundleDir: protocol.BundleDir, Log: logging.New(zap.InfoLevel).Named("agent"),
	}
	// A failure of the console is its caller's news, and no reason for the container's next end.
	if console.Handles(os.Args[1:]) {
		os.Exit(console.Run(context.Background(), os.Args[1], here))
	}
	if err := run(os.Args[1:], here); err != nil {
		here.Log.Error("exiting", zap.Error(err))
		// The kubelet copies this file into the pod's status, from where the operator reports it.
		_ = os.WriteFile("/dev/termination-log", []byte(err.Error()), 0o600)
		os.Exit(1)
	}
}

func run(args []string, here pod.Pod) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	switch {
	case len(args) == 2 && args[0] == "install":
		return pod.Install(args[1])
	case len(args) == 1 && args[0] == "server":
		return member.Run(ctx, here)
	case len(args) == 1 && args[0] == "sentinel":
		return sentinel.Run(ctx, here)
	}
	return errors.New("usage: valkeeper-agent install DIR | server | sentinel | report | survey | cli")
}
