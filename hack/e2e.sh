#!/usr/bin/env bash
# Runs `go test ./e2e` with the given flags on a cluster of its own, which it then removes unless KEEP=1.
# With SECOND_SITE=1 there is a second cluster, linked to the first.
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib.sh

export VALKEEPER_CLUSTER=${E2E_CLUSTER:-valkeeper-e2e}
second=$VALKEEPER_CLUSTER-second

remove_clusters() {
  local status=0
  if [[ ${SECOND_SITE:-} == 1 ]]; then
    VALKEEPER_CLUSTER=$second "$testcluster" down || status=$?
  fi
  "$testcluster" down && return "$status"
}
if [[ ${KEEP:-} != 1 ]]; then
  trap remove_clusters EXIT
fi

# The tests give kubectl local files and ports, so the one in a kind node does not serve them.
local_kubectl=$("$testcluster" tool kubectl)

prepare_cluster() {
  start_cluster
  make --no-print-directory install VALKEEPER_CLUSTER="$VALKEEPER_CLUSTER"
  use_cluster

  # The tests' pods request no CPU. On a busy machine an operator that does would outweigh all of them on its node fifty to
  # one, and starve servers for longer than their failure timeout.
  kubectl --namespace valkeeper-system set resources deployment/valkeeper --requests=cpu=0
  kubectl --namespace valkeeper-system rollout status --timeout=3m deployment/valkeeper
}

if [[ ${SECOND_SITE:-} == 1 ]]; then
  VALKEEPER_CLUSTER=$second CLUSTER_FLAGS="${CLUSTER_FLAGS:-} --second-site" prepare_cluster
  export VALKEEPER_SECOND_KUBECONFIG=$kubeconfig
fi
prepare_cluster
if [[ ${SECOND_SITE:-} == 1 ]]; then
  "$testcluster" link "$second"
fi

VALKEEPER_KUBECONFIG=$kubeconfig VALKEEPER_KUBECTL=$local_kubectl VALKEEPER_TESTCLUSTER=$testcluster \
  go test ./e2e -count=1 "$@"
