# shellcheck shell=bash
# Shared by the scripts that work on a test cluster. They run from the root of the checkout, after `make testcluster`.

testcluster=$PWD/dist/bin/testcluster

# start_cluster starts the cluster VALKEEPER_CLUSTER with the options in CLUSTER_FLAGS.
start_cluster() {
  # shellcheck disable=SC2086 # a list of flags
  "$testcluster" up ${CLUSTER_FLAGS:-}
}

# use_cluster points the function kubectl at the cluster VALKEEPER_CLUSTER.
use_cluster() {
  kubeconfig=$("$testcluster" kubeconfig)
  kubectl_path=$("$testcluster" tool kubectl)
}

# kubectl reads and writes nothing under ~/.kube.
kubectl() {
  KUBERC=off "$kubectl_path" --kubeconfig "$kubeconfig" --cache-dir "${kubeconfig%/*}/kubectl-cache" "$@"
}
