# Every Go command gets the same settings, so that all targets share one build cache.
export CGO_ENABLED := 0
export GOFLAGS := $(strip $(filter-out -trimpath,$(shell go env GOFLAGS)) -trimpath)

# The linter's cache holds absolute paths. Shared with another checkout, it reports that one's files.
export GOLANGCI_LINT_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/golangci-lint/$(firstword $(shell pwd -P | cksum))

# Without VERSION, the tools ask git.
export VALKEEPER_VERSION := $(VERSION)
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

TESTCLUSTER := $(CURDIR)/dist/bin/testcluster
IMAGE_TOOL := $(CURDIR)/dist/bin/image
RELEASE_TOOL := $(CURDIR)/dist/bin/release
TOOL := "$(TESTCLUSTER)" tool
SIM_PACKAGES := /pkg/internal/sim(/|$$)
# A test keeps about one core busy. More side by side only starve the servers into failovers.
E2E := hack/e2e.sh -timeout 65m -parallel 2
SWEEP := $(E2E) -tags sweep -v
# What test-all runs. The tests of e2e/internal/suites check that these run each end-to-end test once.
SUITES := test sim sim-mutations e2e-slow overlaps load matrix chaos e2e-networks e2e-sites e2e-interop e2e-packaging

# The targets share a cluster and the processors, and later ones rely on earlier ones.
.NOTPARALLEL:
.PHONY: help demo demo-down image plugin push release generate verify lint vuln unit install e2e test
.PHONY: test-all sim sim-mutations e2e-slow
.PHONY: e2e-kind e2e-networks e2e-sites e2e-interop e2e-packaging bench chaos overlaps load matrix testcluster image-tool release-tool

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: testcluster image ## Start a local cluster with the operator and a Valkey cluster
	hack/demo.sh

demo-down: testcluster ## Remove the demo's cluster
	"$(TESTCLUSTER)" down

image: image-tool ## Write the operator's image to dist/valkeeper.tar
	"$(IMAGE_TOOL)" build valkeeper

plugin: release-tool ## Write the kubectl plugin to dist/kubectl-valkey
	"$(RELEASE_TOOL)" plugin

push: image-tool ## Push IMAGE=registry/name:tag for amd64 and arm64, and write dist/install.yaml
	"$(IMAGE_TOOL)" push "$(IMAGE)"

release: release-tool ## Write images, manifests, the chart and plugins to dist/release/VERSION (VERSION, IMAGE, PLATFORMS)
	"$(RELEASE_TOOL)" all "$(PLATFORMS)" "$(IMAGE)"

generate: ## Regenerate the clients, the CRDs, the API reference, deploy/namespaced and the chart's files
	hack/update-codegen.sh

verify: ## Fail if generated files are out of date, or an exported Go name of the previous release is broken
	hack/verify-codegen.sh
	go -C hack build -o "$(CURDIR)/dist/bin/apicheck" ./cmd/apicheck
	dist/bin/apicheck

lint: testcluster ## Run go vet, golangci-lint and actionlint
	go vet -tags sweep ./...
	go -C hack vet ./...
	! gofmt -l hack/certmanager | grep .
	linter=$$($(TOOL) golangci-lint) && "$$linter" run ./... && cd hack && "$$linter" run ./...
	linter=$$($(TOOL) actionlint) && "$$linter"

vuln: testcluster ## Run govulncheck, which needs the Go vulnerability database
	checker=$$($(TOOL) govulncheck) && "$$checker" ./cmd/... ./pkg/...

# The tests under hack/ read manifests outside their module, which the test cache does not notice.
# The simulator has one goroutine, so the race detector would only make it ten times slower.
# lint runs go vet. With the race detector's flags, go test would vet every dependency a second time.
unit: testcluster ## Run the unit tests, all but the simulator's with the race detector
	VALKEY_SERVER=$$($(TOOL) valkey-server) && PROMTOOL=$$($(TOOL) promtool) && HELM=$$($(TOOL) helm) && \
		REDIS_SERVERS=$$(for release in $(or $(REDIS_SERVERS),8); do $(TOOL) redis-server-$$release || exit; done) && \
		REDIS_SERVERS=$$(echo "$$REDIS_SERVERS" | paste -s -d : -) && \
		VALKEY_8_SERVER=$$($(TOOL) valkey-server-8.1) && KUBECTL=$$($(TOOL) kubectl) && \
		export VALKEY_SERVER VALKEY_8_SERVER REDIS_SERVERS PROMTOOL HELM KUBECTL && packages=$$(go list ./...) && \
		CGO_ENABLED=1 go test -race -vet=off $$(echo "$$packages" | grep -Ev '/e2e$$|$(SIM_PACKAGES)') && \
		CGO_ENABLED=1 go -C hack test -race -vet=off -count=1 ./... && \
		if simulator=$$(echo "$$packages" | grep -E '$(SIM_PACKAGES)'); then go test -vet=off $$simulator; fi

install: testcluster image-tool ## Install the operator and the test images into the running cluster VALKEEPER_CLUSTER
	"$(IMAGE_TOOL)" build
	"$(TESTCLUSTER)" load dist/e2e-client.tar
ifeq ($(shell uname),Linux)
	"$(IMAGE_TOOL)" s3
	"$(IMAGE_TOOL)" exporter
	"$(TESTCLUSTER)" load dist/e2e-s3.tar dist/e2e-exporter.tar
	"$(TESTCLUSTER)" load-redis 8.8.0
endif
	"$(TESTCLUSTER)" load-valkey 9.1.2 9.1.0 8.0.1
	hack/install-operator.sh

e2e: testcluster image-tool ## Run the default end-to-end tests on a cluster of their own (E2E_FLAGS, CLUSTER_FLAGS, KEEP=1)
	"$(IMAGE_TOOL)" previous
	$(E2E) $(value E2E_FLAGS)

test: lint verify unit e2e ## Run the checks that every change needs

test-all: ## Run test and every slow suite, going on after a failure
	@failed=; for suite in $(SUITES); do \
		echo "=== make $$suite"; $(MAKE) --no-print-directory --keep-going $$suite || failed="$$failed $$suite"; \
	done; \
	if [ -n "$$failed" ]; then echo "failed:$$failed" >&2; exit 1; fi

sim: ## Run the simulator: RUNS random histories, or replay SEED
	go run ./pkg/internal/sim/cmd/sim -seed=$(or $(SEED),0) -runs=$(or $(RUNS),0) $(value SIM_FLAGS)

sim-mutations: ## Take out each safety rule in turn, and let the simulator find the fault
	go run ./pkg/internal/sim/cmd/mutate $(value SIM_FLAGS)

e2e-slow: testcluster ## Run the end-to-end tests and architectures that e2e leaves out
	$(E2E) -v -timeout 2h -slow $(value E2E_FLAGS)

e2e-kind: export VALKEEPER_PROVIDER := kind
e2e-kind: e2e ## Run the end-to-end tests on kind

e2e-networks: testcluster ## Form and fail over on IPv6, then on dual stack with another DNS domain
	KEEP= CLUSTER_FLAGS='--ip-family ipv6' $(SWEEP) -run '^TestNetwork' $(value E2E_FLAGS)
	CLUSTER_FLAGS='--ip-family dual --dns-domain corp.test' VALKEEPER_IP_FAMILY=IPv6 \
		$(SWEEP) -run '^TestNetwork' $(value E2E_FLAGS)

e2e-sites: export VALKEEPER_PROVIDER := native
e2e-sites: testcluster ## Keep a standby in a second cluster, switch over and back, and recover from a disaster
	SECOND_SITE=1 $(SWEEP) -run '^TestSites' $(value E2E_FLAGS)

e2e-interop: testcluster image-tool ## Test with cert-manager's controllers, and Debian's python3-redis, job queues and Prometheus
	go -C hack/certmanager build -o "$(CURDIR)/dist/bin/certmanager" .
	"$(IMAGE_TOOL)" python
	"$(IMAGE_TOOL)" prometheus
	"$(IMAGE_TOOL)" queues
	$(SWEEP) -run '^TestInterop' $(value E2E_FLAGS)

e2e-packaging: testcluster ## Install in every documented way, and bring the examples to Ready
	$(MAKE) --no-print-directory release VERSION=v0.0.0-e2e IMAGE= PLATFORMS=linux/$$(go env GOARCH)
	$(SWEEP) -run '^TestPackaging' $(value E2E_FLAGS)

bench: testcluster ## Print the benchmark table
	$(E2E) -run '^$$' -bench . -benchtime 1x -timeout 2h $(value E2E_FLAGS)

chaos: testcluster ## Inject FAULTS random faults that overlap, replayable by SEED
	VALKEEPER_SEED=$(SEED) VALKEEPER_FAULTS=$(FAULTS) \
		$(SWEEP) -run '^TestChaos' -timeout 6h $(value E2E_FLAGS)

overlaps: testcluster ## Run the set cases of two faults at once, or a fault beside a mistake
	$(SWEEP) -run '^TestOverlap' $(value E2E_FLAGS)

load: testcluster ## Run the cases of busy servers, large data, full disks and limits
	$(SWEEP) -run '^TestLoad' -timeout 2h $(value E2E_FLAGS)

matrix: testcluster ## Run every Valkey version, and edit every field
	$(SWEEP) -run '^TestMatrix' -timeout 4h $(value E2E_FLAGS)

testcluster: ## Build dist/bin/testcluster
	go -C hack build -o "$(TESTCLUSTER)" ./cmd/testcluster

image-tool:
	go -C hack build -o "$(IMAGE_TOOL)" ./cmd/image

release-tool:
	go -C hack build -o "$(RELEASE_TOOL)" ./cmd/release
