package framework

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// The versions of Redis that have an image. `make install` loads the newest, and StartForeign the others.
const (
	Redis62     = "6.2.6"
	Redis72     = "7.2.11"
	Redis74     = "7.4.7"
	NewestRedis = "8.8.0"
)

// RedisVersions returns those that REDIS_SERVERS picks, as in "6.2 8". Without it, that is all, oldest first.
func RedisVersions(t testing.TB) (picked []string) {
	t.Helper()
	all := []string{Redis62, Redis72, Redis74, NewestRedis}
	for release := range strings.FieldsSeq(cmp.Or(os.Getenv("REDIS_SERVERS"), strings.Join(all, " "))) {
		i := slices.IndexFunc(all, func(version string) bool { return strings.HasPrefix(version+".", release+".") })
		if i < 0 {
			t.Fatalf("REDIS_SERVERS names %q, which is none of %v", release, all)
		}
		picked = append(picked, all[i])
	}
	return picked
}

// The ACL rules that the manual asks for on a source.
const (
	RulesToFollow        = "+psync +replconf +ping +info"
	RulesToFollowCluster = RulesToFollow + " +cluster|slots +cluster|nodes"
	RulesToHoldWrites    = "+client|pause +client|unpause"
)

// The account that ForeignOptions.Rules makes.
const (
	ForeignUser         = "mover"
	ForeignUserPassword = "the-movers-password"
)

// ForeignShape is how the servers of a Foreign are arranged.
type ForeignShape int

// The shapes.
const (
	// OneServer is a primary with ForeignOptions.ReplicaCount replicas, and nothing that fails over.
	OneServer ForeignShape = iota
	// SentinelGroup is like Bitnami's chart: a primary, a replica and three Sentinels, which announce host names. The
	// Sentinels share the servers' password, and the servers have no FLUSHALL or FLUSHDB.
	SentinelGroup
	// RedisCluster has three shards of a primary and a replica, which announce their pod IPs.
	RedisCluster
)

// ForeignGroup is the name under which the Sentinels of a Foreign know it.
const ForeignGroup = "mymaster"

// ForeignOptions describe a Foreign. The zero value is one server of the newest Redis, with no password.
type ForeignOptions struct {
	Shape   ForeignShape
	Version string
	// Valkey makes Version that of a Valkey.
	Valkey bool
	// Password is the default user's. The Secret named after the Foreign holds it as "password".
	Password string
	// Rules are those of the account ForeignUser, which SourceSpec then names. The Secret "<name>-account" holds its password.
	Rules string
	// ReplicaCount is for OneServer.
	ReplicaCount int
	// TLS is on every port. The Secret "<name>-tls" holds the CA, and a certificate that also serves a client.
	TLS bool
	// Config has further lines for the servers.
	Config []string
	// Node runs all the pods. The default is the first worker.
	Node string
}

// Foreign is a Redis that the operator does not run: plain pods, behind a Service of the same name.
type Foreign struct {
	ForeignOptions
	NS   *Namespace
	Name string
	// Servers and Sentinels are the names of pods. The primaries begin as the first of Servers.
	Servers, Sentinels []string

	trust *wire.TLS
}

// Address is the Service, which leads to the Sentinels, to any node of a cluster, or to the one primary.
func (f *Foreign) Address() string { return net.JoinHostPort(f.NS.Hostname(f.Name), f.servicePort()) }

func (f *Foreign) servicePort() string {
	if f.Shape == SentinelGroup {
		return SentinelPort
	}
	return ServerPort
}

// Host is the DNS name of one pod.
func (f *Foreign) Host(pod string) string { return pod + "." + f.NS.Hostname(f.Name+"-headless") }

// SourceSpec is the spec fragment that makes an instance follow these servers.
func (f *Foreign) SourceSpec() string {
	fields := []string{fmt.Sprintf("addresses: [%q]", f.Address())}
	if f.Rules != "" {
		fields = append(fields, "username: "+ForeignUser, "passwordSecret: {name: "+f.Name+"-account}")
	} else if f.Password != "" {
		fields = append(fields, "passwordSecret: {name: "+f.Name+"}")
	}
	if f.Shape == SentinelGroup {
		fields = append(fields, "sentinelGroup: "+ForeignGroup)
		if f.Password != "" {
			fields = append(fields, "sentinelPasswordSecret: {name: "+f.Name+"}")
		}
	}
	if f.TLS {
		fields = append(fields, "tls: {caSecret: "+f.Name+"-tls}")
	}
	return "source: {" + strings.Join(fields, ", ") + "}"
}

// Target is the way in for an application.
func (f *Foreign) Target() wire.Target {
	target := wire.Target{Mode: wire.Plain, Address: f.Address(), Password: []byte(f.Password), Retry: true, TLS: f.trust}
	switch f.Shape {
	case OneServer:
	case SentinelGroup:
		target.Mode, target.SentinelGroup, target.SentinelPassword = wire.Sentinel, ForeignGroup, f.Password
	case RedisCluster:
		target.Mode = wire.Cluster
	}
	return target
}

// IP returns a pod's address, which outlasts Kill.
func (f *Foreign) IP(t testing.TB, pod string) (ip string) {
	t.Helper()
	Eventually(t, pod+" to have an IP", func() error {
		ip = Must((&Instance{NS: f.NS}).Pod(pod))(t).Status.PodIP
		return Matches("its IP", ip, ".")
	})
	return ip
}

// Direct is the way to one server or Sentinel.
func (f *Foreign) Direct(t testing.TB, pod string) wire.Target {
	t.Helper()
	return wire.Target{Mode: wire.Plain, Address: net.JoinHostPort(f.IP(t, pod), f.port(pod)), Password: []byte(f.Password), TLS: f.trust}
}

// Ask runs a command on one server or Sentinel, and returns the flattened reply.
func (f *Foreign) Ask(t testing.TB, pod string, args ...string) ([]string, error) {
	t.Helper()
	return f.NS.Client(t).Do(f.Direct(t, pod), args...)
}

// Answers is Client.Answers for one server or Sentinel.
func (f *Foreign) Answers(t testing.TB, pod, command, pattern string) error {
	t.Helper()
	return f.NS.Client(t).Answers(f.Direct(t, pod), command, pattern)
}

// Await waits until a server or Sentinel gives the answer.
func (f *Foreign) Await(t testing.TB, pod, command, pattern string) {
	t.Helper()
	Eventually(t, pod+" to answer "+command, func() error { return f.Answers(t, pod, command, pattern) })
}

// Primaries returns the servers that answer as primaries now.
func (f *Foreign) Primaries(t testing.TB) []string {
	t.Helper()
	return f.inRole(t, AsPrimary)
}

// Replicas returns the servers that are connected to a primary now.
func (f *Foreign) Replicas(t testing.TB) []string {
	t.Helper()
	return f.inRole(t, AsReplica)
}

func (f *Foreign) inRole(t testing.TB, pattern string) (pods []string) {
	t.Helper()
	for _, pod := range f.Servers {
		if f.Answers(t, pod, "ROLE", pattern) == nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

// Shell runs a script in a pod.
func (f *Foreign) Shell(pod, script string) (string, error) {
	return f.NS.Kubectl("exec", pod, "--", "sh", "-c", script)
}

// Kill ends a pod's server with SIGKILL. It stays down until Start or StartEmpty.
func (f *Foreign) Kill(t testing.TB, pod string) {
	t.Helper()
	Must(f.Shell(pod, `touch /data/down && kill -KILL "$(cat /data/pid)"`))(t)
}

// Start starts a killed server, with its identity in a cluster and any snapshot that it has saved or received.
func (f *Foreign) Start(t testing.TB, pod string) {
	t.Helper()
	Must(f.Shell(pod, "rm /data/down"))(t)
	f.Await(t, pod, "PING", Pong)
}

// StartEmpty starts a killed server without its data.
func (f *Foreign) StartEmpty(t testing.TB, pod string) {
	t.Helper()
	Must(f.Shell(pod, "rm -rf /data/dump.rdb /data/appendonly*"))(t)
	f.Start(t, pod)
}

// MoveSlots moves that many slots from one primary of a cluster to another, as an administrator would.
func (f *Foreign) MoveSlots(t testing.TB, from, to string, count int) {
	t.Helper()
	cli := f.brand() + "-cli"
	if f.Password != "" {
		cli += " -a '" + strings.ReplaceAll(f.Password, "'", `'\''`) + "'"
	}
	if f.TLS {
		cli += " --tls --cacert /tls/ca.crt"
	}
	Must(f.Shell(from, fmt.Sprintf("%s --cluster reshard %s:%s --cluster-from %s --cluster-to %s --cluster-slots %d --cluster-yes",
		cli, f.IP(t, from), ServerPort, f.nodeID(t, from), f.nodeID(t, to), count)))(t)
}

func (f *Foreign) nodeID(t testing.TB, pod string) string {
	t.Helper()
	return Must(f.Ask(t, pod, "CLUSTER", "MYID"))(t)[0]
}

// WriteSample is Instance.WriteSample. Redis 6 gets no functions.
func (f *Foreign) WriteSample(t testing.TB, sample wire.Sample) wire.Digest {
	t.Helper()
	sample.Target = f.Target()
	Require(t, f.NS.Client(t).Order(wire.PathSample, sample))
	return f.Digest(t)
}

// Digest summarizes every key and function library, for Instance.ExpectDigest. It works while writes are held.
func (f *Foreign) Digest(t testing.TB) wire.Digest {
	t.Helper()
	return Must(Call[wire.Digest](f.NS.Client(t), wire.PathDigest, f.Target()))(t)
}

// StartTally starts a writer that finds the primaries as an application would.
func (f *Foreign) StartTally(t testing.TB) *Tally {
	t.Helper()
	return f.NS.Client(t).StartTally(t, f.Target())
}
