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

	log := logging.New(zap.InfoLevel).Named("agent")
	if err := run(os.Args[1:], log); err != nil {
		log.Error("exiting", zap.Error(err))
		// The kubelet copies this file into the pod's status, from where the operator reports it.
		_ = os.WriteFile("/dev/termination-log", []byte(err.Error()), 0o600)
		os.Exit(1)
	}
}

func run(args []string, log *zap.Logger) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	here := pod.Pod{
		Name: os.Getenv("POD_NAME"), IPs: strings.Split(os.Getenv("POD_IPS"), ","), Server: "valkey-server", Log: log,
		DataDir: protocol.DataDir, RunDir: protocol.RunDir, BundleDir: protocol.BundleDir,
	}
	switch {
	case len(args) == 2 && args[0] == "install":
		return pod.Install(args[1])
	case len(args) == 1 && args[0] == "server":
		return member.Run(ctx, here)
	case len(args) == 1 && args[0] == "sentinel":
		return sentinel.Run(ctx, here)
	}
	return errors.New("usage: valkeeper-agent install DIR | server | sentinel")
}
