// Command valkeeper is the operator.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"k8s.io/klog/v2"

	"valkeeper.dev/valkeeper/pkg/logging"
	"valkeeper.dev/valkeeper/pkg/operator"
	"valkeeper.dev/valkeeper/pkg/version"
)

func main() {
	options, err := operator.Parse(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	if options.PrintVersion {
		fmt.Println(version.Version)
		return
	}
	// The heap is mostly caches, and at rest nothing is allocated: more frequent collections cost little.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
	log := logging.New(options.LogLevel)
	klog.SetLogger(zapr.NewLogger(log.Named("client-go")))

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err = operator.Run(ctx, options, log)
	stop()
	if err != nil {
		log.Error("exiting", zap.Error(err))
		os.Exit(1)
	}
}
