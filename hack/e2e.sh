#!/usr/bin/env bash
# Runs `go test ./e2e` with the given flags on a cluster of its own, which it then removes unless KEEP=1.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib.sh

export VALKEEPER_CLUSTER=${E2E_CLUSTER:-valkeeper-e2e}
if [[ ${KEEP:-} != 1 ]]; then
  trap '"$testcluster" down' EXIT
fi

start_cluster
make --no-print-directory install VALKEEPER_CLUSTER="$VALKEEPER_CLUSTER"
use_cluster

VALKEEPER_KUBECONFIG=$kubeconfig VALKEEPER_KUBECTL=$kubectl_path VALKEEPER_TESTCLUSTER=$testcluster \
  go test ./e2e -count=1 "$@"
