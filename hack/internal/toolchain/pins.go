package toolchain

import (
	"maps"
	"slices"
)

// Kubernetes holds the programs of a native cluster that come from conda-forge.
var Kubernetes = Conda{Name: "kubernetes", Packages: []string{
	"kubernetes-server=1.34.3", "kubernetes-node=1.34.3",
	"etcd=3.4.16", "runc=1.4.1", "cni-plugins=1.3.0", "coredns=1.8.4",
}}

// Runtime holds the programs of a native cluster that come from Debian.
// Debian pins end in * because a mirror drops a revision when the next one appears.
var Runtime = Debian{Name: "runtime", Suites: []string{"bookworm"}, Packages: []string{
	"containerd=1.6.20*", "nftables=1.0.6*", "iptables=1.8.9*", "catatonit=0.1.7*", "busybox-static=1:1.35.0*",
}}

// Python holds a Valkey client that shares no code with the operator or with the tests' own client.
var Python = Debian{Name: "python", Suites: []string{"bookworm"}, Packages: []string{"python3-redis=4.3.4*"}}

// Queues holds three job queues that applications run on Valkey.
var Queues = Debian{Name: "queues", Suites: []string{"trixie"}, Packages: []string{
	"python3-celery=5.5.2*", "python3-rq=2.3.3*", "python3-redis=6.1.0*", "ruby-sidekiq=7.3.2*",
}}

// SeaweedFS holds the S3 server that the tests back up to.
var SeaweedFS = Conda{Name: "seaweedfs", Packages: []string{"seaweedfs=4.18"}}

// Prometheus holds the server that scrapes the test cluster, and promtool.
var Prometheus = Debian{Name: "prometheus", Suites: []string{"bookworm"}, Packages: []string{"prometheus=2.42.0*"}}

// Exporter holds the program of the metrics sidecar, at the version that the operator uses by default.
var Exporter = GoProgram{Package: "github.com/oliver006/redis_exporter", Version: "v1.99.0"}

// APIDiff compares the exported names of two versions of a Go module.
var APIDiff = GoProgram{Package: "golang.org/x/exp/cmd/apidiff", Version: "v0.0.0-20261211212107-2c960c75c82f"}

var valkeys = map[string]Bundle{
	// conda-forge's newest build stands in for the default image, and reports its own version.
	"9.1.2": Conda{Name: "valkey", Packages: []string{"valkey-server=9.1.0"}},
	"9.1.0": Conda{Name: "valkey", Packages: []string{"valkey-server=9.1.0"}},
	"9.0.3": Conda{Name: "valkey", Packages: []string{"valkey-server=9.0.3"}},
	"8.1.1": Debian{Name: "valkey", Suites: []string{"trixie"}, Packages: []string{"valkey-tools=8.1.1*"}},
	"8.0.1": Debian{Name: "valkey", Suites: []string{"bookworm", "bookworm-backports"}, Packages: []string{"valkey-tools=8.0.1*"}},
}

// redises are the servers that instances move in from.
var redises = map[string]Bundle{
	"6.2.6":  Conda{Name: "redis", Packages: []string{"redis-server=6.2.6"}},
	"7.2.11": Conda{Name: "redis", Packages: []string{"redis-server=7.2.11"}},
	"7.4.7":  Conda{Name: "redis", Packages: []string{"redis-server=7.4.7"}},
	"8.8.0":  Conda{Name: "redis", Packages: []string{"redis-server=8.8.0"}},
}

var tools = map[string]Bundle{
	"kubectl":       Conda{Name: "kubectl", Packages: []string{"kubernetes-client=1.34.3"}},
	"golangci-lint": Conda{Name: "golangci-lint", Packages: []string{"golangci-lint=2.12.2"}},
	"actionlint":    Conda{Name: "actionlint", Packages: []string{"actionlint=1.7.12"}},
	"helm":          Conda{Name: "helm", Packages: []string{"kubernetes-helm=4.2.0"}},
	"govulncheck":   GoProgram{Package: "golang.org/x/vuln/cmd/govulncheck", Version: "v1.10.0"},
	"apidiff":       APIDiff,
	"prometheus":    Prometheus,
	"promtool":      Prometheus,
	"valkey-server": valkeys["9.1.0"],

	// Debian's valkey-tools has the server only as a checker, which picks its role from the name that it is run by.
	"valkey-server-8.1": launcher{Name: "valkey-server-8.1", Bundle: valkeys["8.1.1"], Program: "usr/bin/valkey-check-rdb", As: "valkey-server"},
	"redis-server-6.2":  renamed{redises["6.2.6"], "redis-server"},
	"redis-server-7.2":  renamed{redises["7.2.11"], "redis-server"},
	"redis-server-7.4":  renamed{redises["7.4.7"], "redis-server"},
	"redis-server-8":    renamed{redises["8.8.0"], "redis-server"},
}

// Valkey returns the bundle that holds a version of Valkey.
func Valkey(version string) (Bundle, error) {
	return lookUp("Valkey version", version, valkeys)
}

// Redis returns the bundle that holds a version of Redis.
func Redis(version string) (Bundle, error) {
	return lookUp("Redis version", version, redises)
}

func lookUp(what, name string, bundles map[string]Bundle) (Bundle, error) {
	bundle, ok := bundles[name]
	if !ok {
		return nil, &UnknownError{What: what, Name: name, Known: slices.Sorted(maps.Keys(bundles))}
	}
	return bundle, nil
}
