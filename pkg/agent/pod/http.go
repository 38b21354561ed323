package pod

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Service is an agent as its callers see it.
type Service interface {
	// Report polls the server now.
	Report(ctx context.Context) *protocol.Report
	// Step does whatever is due, such as applying a new bundle.
	Step(ctx context.Context)
	Order(ctx context.Context, order protocol.Order) error
	// Ready reports whether Services should route to the pod.
	Ready(report *protocol.Report) bool
}

// API is an agent's HTTP interface.
type API struct{ mux *http.ServeMux }

// NewAPI returns the part of the interface that every agent has.
func NewAPI(service Service, bundles *Bundles, feed *Feed) API {
	api := API{mux: http.NewServeMux()}
	Handle(api, protocol.PathReport, func(ctx context.Context, _ struct{}) (*protocol.Report, error) {
		return service.Report(ctx), nil
	})
	Handle(api, protocol.PathBundle, func(ctx context.Context, bundle *protocol.Bundle) (struct{}, error) {
		err := bundles.Offer(bundle)
		if err == nil {
			service.Step(ctx)
		}
		return struct{}{}, err
	})
	Handle(api, protocol.PathOrder, func(ctx context.Context, order protocol.Order) (struct{}, error) {
		return struct{}{}, service.Order(ctx, order)
	})
	Handle(api, protocol.PathPlainClients, func(context.Context, struct{}) (map[string]int, error) {
		return connectionsTo(protocol.ServerPort, protocol.SentinelPort), nil
	})
	api.mux.HandleFunc("POST "+protocol.PathWatch, func(w http.ResponseWriter, r *http.Request) { watch(w, r, feed) })
	return api
}

// callLimit bounds the work of one call. A call goes on when its caller hangs up, since a role change must not stop
// half way because the operator was killed.
const callLimit = 20 * time.Second

// Handle adds a call to the interface.
func Handle[Request, Reply any](api API, path string, handle func(context.Context, Request) (Reply, error)) {
	api.mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), callLimit)
		defer cancel()
		reply, err := handle(ctx, request)
		answer(w, reply, err)
	})
}

// HandleStream adds a call whose request is in a header, and whose body may take any time.
func HandleStream[Request any](api API, path, header string, handle func(context.Context, Request, io.Reader) error) {
	api.mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.Unmarshal([]byte(r.Header.Get(header)), &request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer(w, struct{}{}, handle(r.Context(), request, r.Body))
	})
}

func answer[Reply any](w http.ResponseWriter, reply Reply, err error) {
	if _, refused := errors.AsType[*protocol.RefusalError](err); refused {
		http.Error(w, err.Error(), http.StatusConflict)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	} else {
		_ = json.NewEncoder(w).Encode(reply) // It fails only if the caller has gone.
	}
}

func watch(w http.ResponseWriter, r *http.Request, feed *Feed) {
	// The server notices a caller hanging up only once the request has been read to its end.
	_, _ = io.Copy(io.Discard, r.Body)
	for encoder := json.NewEncoder(w); ; {
		report, next := feed.Latest()
		if report != nil && errors.Join(encoder.Encode(report), http.NewResponseController(w).Flush()) != nil {
			return
		}
		select {
		case <-r.Context().Done():
			return
		case <-next:
		}
	}
}

// Serve opens the agent's port and the probes' port. Both stay open until the process ends.
func Serve(ctx context.Context, api API, service Service, bundles *Bundles, feed *Feed) error {
	probes := http.NewServeMux()
	// Alive means that the agent is: a server that loads or flushes for an hour must not be killed for it.
	probes.HandleFunc("GET "+protocol.PathLive, func(http.ResponseWriter, *http.Request) {})
	probes.HandleFunc("GET "+protocol.PathReady, func(w http.ResponseWriter, _ *http.Request) {
		if report, _ := feed.Latest(); report == nil || !service.Ready(report) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	return errors.Join(
		listen(ctx, protocol.ProbePort, probes, nil),
		listen(ctx, protocol.AgentPort, api.mux, protocol.ServerTLS(bundles.Accepted)),
	)
}

func listen(ctx context.Context, port int, handler http.Handler, secure *tls.Config) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(port))
	if err != nil {
		return err
	}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		ErrorLog: log.New(io.Discard, "", 0), // Abandoned handshakes are routine.
	}
	go func() { _ = server.Serve(listener) }() // If it ever returns, the liveness probe or the operator says so.
	return nil
}
