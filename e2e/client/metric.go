package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// externalMetric plays the part of KEDA's or Prometheus' adapter: a HorizontalPodAutoscaler reads it through the API server.
type externalMetric struct {
	value atomic.Int64
	start sync.Once
}

func (m *externalMetric) set(_ context.Context, value int64) (_ nothing, err error) {
	m.value.Store(value)
	m.start.Do(func() { err = m.serve() })
	return nothing{}, err
}

func (m *externalMetric) serve() error {
	const version = "external.metrics.k8s.io/v1beta1"
	answer := func(w http.ResponseWriter, format string, args ...any) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, format, args...) // It fails only if the caller has gone.
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/apis/"+version, func(w http.ResponseWriter, _ *http.Request) {
		answer(w, `{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": %q,
"resources": [{"name": "load", "namespaced": true, "kind": "ExternalMetricValueList", "verbs": ["get"]}]}`, version)
	})
	mux.HandleFunc("/apis/"+version+"/namespaces/{namespace}/load", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, `{"kind": "ExternalMetricValueList", "apiVersion": %q, "items": [{"metricName": "load", "timestamp": %q, "value": "%d"}]}`,
			version, time.Now().Format(time.RFC3339), m.value.Load())
	})
	server := httptest.NewUnstartedServer(mux) // It brings a certificate.
	var err error
	if server.Listener, err = net.Listen("tcp", fmt.Sprintf(":%d", wire.MetricsPort)); err == nil {
		server.StartTLS()
	}
	return err
}
