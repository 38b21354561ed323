// Command kubectl-valkey is the kubectl plugin for Valkeeper.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // For kubeconfigs that kubectl accepts.
	"k8s.io/klog/v2"

	"valkeeper.dev/valkeeper/pkg/plugin"
)

func main() {
	// client-go logs what it also returns, such as a stream that an interrupt has closed.
	klog.SetLogger(klog.Logger{})
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second interrupt ends the program at once.
	os.Exit(plugin.Run(ctx, os.Args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}
