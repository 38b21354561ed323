#!/usr/bin/env bash
# Regenerates everything that derives from pkg/apis: deep copies, clients, CRDs and the API reference.
# Then what derives from deploy/: the namespaced variant and the chart's copies.
set -euo pipefail
cd "$(dirname "$0")/.."

module=valkeeper.dev/valkeeper
api=$module/pkg/apis/valkeeper/v1alpha1
bin=$PWD/dist/bin
export CGO_ENABLED=0

(cd hack && go build -trimpath -o "$bin/" tool ./cmd/apidocs ./cmd/variants)

rm -rf generated
"$bin/deepcopy-gen" --go-header-file /dev/null --output-file zz_generated.deepcopy.go "$api"
"$bin/client-gen" --go-header-file /dev/null --input-base "" --input "$api" --clientset-name versioned \
	--fake-clientset=false --output-dir generated/clientset --output-pkg $module/generated/clientset
"$bin/lister-gen" --go-header-file /dev/null --output-dir generated/listers --output-pkg $module/generated/listers "$api"
"$bin/informer-gen" --go-header-file /dev/null --output-dir generated/informers --output-pkg $module/generated/informers \
	--versioned-clientset-package $module/generated/clientset/versioned --listers-package $module/generated/listers "$api"

"$bin/controller-gen" crd paths=./pkg/apis/... output:crd:stdout >deploy/10-crds.yaml
"$bin/apidocs" <deploy/10-crds.yaml >docs/api.md
"$bin/variants"
