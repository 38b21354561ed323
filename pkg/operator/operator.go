// Package operator assembles the process: the API connection, health endpoints, leader election and the controllers.
package operator

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"valkeeper.dev/valkeeper/pkg/controller/accounts"
	"valkeeper.dev/valkeeper/pkg/controller/instance"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/controller/user"
)

// Run is the life of the operator. It returns nil once ctx has ended and all work has stopped.
func Run(ctx context.Context, o Options, log *zap.Logger) error {
	config, err := connection(o)
	if err != nil {
		return err
	}
	crash := newCrasher(o)
	config.Wrap(crash.wrap)
	if err := serveHealth(ctx, o.HealthAddress); err != nil {
		return err
	}
	work := func(ctx context.Context) error { return control(ctx, o, config, crash.wrote, log) }
	if !o.LeaderElect {
		return work(ctx)
	}
	return lead(ctx, config, o.OwnNamespace, log, work)
}

func connection(o Options) (*rest.Config, error) {
	config, err := rest.InClusterConfig()
	if o.Kubeconfig != "" {
		config, err = clientcmd.BuildConfigFromFlags("", o.Kubeconfig)
	} else if errors.Is(err, rest.ErrNotInCluster) {
		return nil, errors.New("this is not a pod: pass --kubeconfig")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the API server's address: %w", err)
	}
	// The API server's own priority and fairness does this better. A limit here would make a failover queue behind
	// the creation of other instances.
	config.QPS, config.UserAgent = -1, "valkeeper"
	return config, nil
}

// serveHealth answers as long as the process runs. One that waits for the Lease is ready too, or a rolling update of
// the operator could never finish; one that loses the Lease exits.
func serveHealth(ctx context.Context, address string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("--health-address: %w", err)
	}
	mux := http.NewServeMux()
	for _, path := range []string{"/healthz", "/readyz"} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok\n")) })
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // If it ever returns, the liveness probe says so.
	return nil
}

func control(ctx context.Context, o Options, config *rest.Config, afterOrder func(), log *zap.Logger) error {
	cluster, err := kube.Connect(config, o.Namespace)
	if err != nil {
		return err
	}
	directory, board := accounts.NewDirectory(cluster), &accounts.Board{}
	users := user.New(cluster, directory, board, log)
	instances := instance.New(instance.Options{
		AgentImage: o.AgentImage, LostNodeTimeout: o.LostNodeTimeout, Namespace: o.OwnNamespace, ClusterDomain: o.ClusterDomain, AfterOrder: afterOrder,
	}, cluster, directory, board, log)
	if cluster.Start(ctx) != nil {
		return nil // It was told to stop before it had started.
	}
	log.Info("started")
	var running sync.WaitGroup
	running.Go(func() { users.Run(ctx, max(o.Workers/4, 1)) })
	running.Go(func() { instances.Run(ctx, o.Workers) })
	running.Wait()
	return nil
}
