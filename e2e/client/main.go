// Command client is the Valkey client of the end-to-end tests. It runs in a pod, where Services and pod IPs can be
// reached, and takes its orders over HTTP. It uses go-redis, so that it shares no Valkey client with the operator.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

func main() {
	address := flag.String("listen", fmt.Sprintf(":%d", wire.Port), "address of the HTTP API")
	flag.Parse()
	logging.Disable()

	var kept journals
	if err := kept.resume(); err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: *address, Handler: routes(&kept), ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}

func routes(kept *journals) http.Handler {
	var (
		held    heldConnections
		running ledgers
		relays  gates
		working loads
		counted tallies
		metric  externalMetric
		agents  standIns
	)
	mux := http.NewServeMux()
	handle(mux, wire.PathPing, func(context.Context, nothing) (nothing, error) { return nothing{}, nil })
	handle(mux, wire.PathDo, do)
	handle(mux, wire.PathHandshake, handshake)
	handle(mux, wire.PathHold, held.open)
	handle(mux, wire.PathDoHeld, held.do)
	handle(mux, wire.PathSeed, seed)
	handle(mux, wire.PathMissing, countMissing)
	handle(mux, wire.PathLedgerStart, running.start)
	handle(mux, wire.PathLedgerRead, running.read)
	handle(mux, wire.PathLedgerStop, running.stop)
	handle(mux, wire.PathLedgerAudit, running.audit)
	handle(mux, wire.PathTallyStart, counted.start)
	handle(mux, wire.PathTallyRead, counted.read)
	handle(mux, wire.PathTallyStop, counted.stop)
	handle(mux, wire.PathTallyAudit, counted.audit)
	handle(mux, wire.PathLoadStart, working.start)
	handle(mux, wire.PathLoadStop, working.stop)
	handle(mux, wire.PathJournalStart, kept.start)
	handle(mux, wire.PathJournalStop, kept.stop)
	handle(mux, wire.PathAbsent, absent)
	handle(mux, wire.PathSample, writeSample)
	handle(mux, wire.PathDigest, digest)
	handle(mux, wire.PathSync, timeSync)
	handle(mux, wire.PathLag, measureLag)
	handle(mux, wire.PathMetricSet, metric.set)
	handle(mux, wire.PathStandIn, agents.add)
	handle(mux, wire.PathBucketCreate, createBucket)
	handle(mux, wire.PathBucketRemove, removeBucket)
	handle(mux, wire.PathBucketList, listBucket)
	handle(mux, wire.PathObjectGet, getObject)
	handle(mux, wire.PathObjectPut, putObject)
	handle(mux, wire.PathGateStart, relays.start)
	handle(mux, wire.PathGateSet, relays.set)
	handle(mux, wire.PathGateRead, relays.read)
	return mux
}

// nothing is the result of a call that only succeeds or fails.
type nothing struct{}

func handle[Request, Result any](mux *http.ServeMux, path string, call func(context.Context, Request) (Result, error)) {
	mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		result, err := call(r.Context(), request)
		response := wire.Response[Result]{Result: result}
		if err != nil {
			response.Error = err.Error()
		}
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(response); err != nil {
			log.Printf("answer %s: %v", path, err)
		}
	})
}
