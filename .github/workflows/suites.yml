name: all suites

on:
  schedule:
    - cron: "17 2 * * 0"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  suite:
    name: ${{ matrix.suite }}
    strategy:
      fail-fast: false
      matrix:
        # The same list as SUITES in the Makefile.
        suite: [test, sim, sim-mutations, e2e-slow, overlaps, load, matrix, chaos, e2e-networks, e2e-sites, e2e-interop, e2e-packaging]
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    # Several suites need what only the native cluster has, and that needs root on Debian.
    container:
      image: debian:12
      # The nodes' containerd may not work on the container's overlay file system, so the cache is a volume.
      options: --privileged --init --cgroupns=host
      volumes:
        - /var/cache/valkeeper
        - /lib/modules:/lib/modules:ro
    env:
      VALKEEPER_PROVIDER: native
    steps:
      - name: Prepare Debian
        run: |
          apt-get update -qq
          apt-get install -qq --yes --no-install-recommends ca-certificates git kmod
          modprobe br_netfilter
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v5
        with:
          # The upgrade test and the API check build the previous release.
          fetch-depth: 0
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache-dependency-path: |
            go.sum
            hack/go.sum
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run ${{ matrix.suite }}
