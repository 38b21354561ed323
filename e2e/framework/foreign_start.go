package framework

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

const foreignShards = 3

// foreignScript keeps the server running unless /data/down exists. The container outlives its server, so a killed
// server keeps its IP and its files, and starts again without the kubelet's backoff.
const foreignScript = `trap exit TERM
[ -e /data/server.conf ] || printf '%s\n' "$CONFIG" > /data/server.conf
while :; do
  [ -e /data/down ] || { "$PROGRAM" /data/server.conf & echo $! > /data/pid; wait; }
  sleep 0.2
done`

// StartForeign starts the servers, and waits until they could fail over.
func (ns *Namespace) StartForeign(t testing.TB, name string, options ForeignOptions) *Foreign {
	t.Helper()
	f := &Foreign{ForeignOptions: options, NS: ns, Name: name}
	f.Node, f.Version = cmp.Or(f.Node, Workers[0]), cmp.Or(f.Version, NewestRedis)
	if f.Valkey {
		f.Version = cmp.Or(options.Version, NewestVersion)
	}
	for i := range map[ForeignShape]int{OneServer: 1 + f.ReplicaCount, SentinelGroup: 2, RedisCluster: 2 * foreignShards}[f.Shape] {
		f.Servers = append(f.Servers, fmt.Sprintf("%s-node-%d", name, i))
	}
	if f.Shape == SentinelGroup {
		f.Sentinels = []string{name + "-sentinel-0", name + "-sentinel-1", name + "-sentinel-2"}
	}

	f.loadImage(t)
	f.createSecrets(t)
	Require(t, ns.Create(t, Services, name+"-headless", "{clusterIP: None, publishNotReadyAddresses: true, selector: {foreign: "+name+"}}"))
	Require(t, ns.Create(t, Services, name, fmt.Sprintf(`{selector: {foreign: %s, entry: "true"}, ports: [{port: %s}]}`, name, f.servicePort())))
	for _, pod := range slices.Concat(f.Servers, f.Sentinels) {
		f.createPod(t, pod)
	}
	for _, pod := range slices.Concat(f.Servers, f.Sentinels) {
		f.Await(t, pod, "PING", Pong)
	}
	switch f.Shape {
	case OneServer:
		for _, replica := range f.Servers[1:] {
			f.replicate(t, replica, f.IP(t, f.Servers[0]))
		}
	case SentinelGroup:
		f.formGroup(t)
	case RedisCluster:
		f.formCluster(t)
	}
	Eventually(t, "the Service "+name+" to answer", func() error { return ns.Client(t).Answers(f.Target(), "PING", Pong) })
	return f
}

func (f *Foreign) brand() string {
	if f.Valkey {
		return "valkey"
	}
	return "redis"
}

func (f *Foreign) image() string {
	if f.Valkey {
		return Image(f.Version)
	}
	return "docker.io/library/redis:" + f.Version
}

func (f *Foreign) port(pod string) string {
	if slices.Contains(f.Sentinels, pod) {
		return SentinelPort
	}
	return ServerPort
}

var foreignImages struct {
	sync.Mutex
	loaded []string
}

func (f *Foreign) loadImage(t testing.TB) {
	t.Helper()
	foreignImages.Lock()
	defer foreignImages.Unlock()
	if installed := f.Version == NewestRedis || f.Version == NewestVersion; !installed && !slices.Contains(foreignImages.loaded, f.image()) {
		TestCluster(t, "load-"+f.brand(), f.Version)
		foreignImages.loaded = append(foreignImages.loaded, f.image())
	}
}

func (f *Foreign) createSecrets(t testing.TB) {
	t.Helper()
	if f.Password != "" {
		f.NS.SetPassword(t, f.Name, f.Password)
	}
	if f.Rules != "" {
		f.NS.SetPassword(t, f.Name+"-account", ForeignUserPassword)
	}
	if !f.TLS {
		return
	}
	// OpenSSL takes a certificate with the name of its issuer for self-signed.
	ca, service := NewAuthority(t, f.Name+"-ca"), f.NS.Hostname(f.Name)
	f.NS.SetCertificate(t, f.Name+"-tls", ca.sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: f.Name}, DNSNames: []string{service, f.Host("*")}, NotAfter: time.Now().AddDate(0, 0, 1),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}).KeyPair, ca.Certificate)
	f.trust = &wire.TLS{CA: ca.Certificate, ServerName: service}
}

func (f *Foreign) config(pod string) []string {
	lines := []string{"dir /data", "protected-mode no", "port " + f.port(pod)}
	if f.TLS {
		lines = append(lines, "port 0", "tls-port "+f.port(pod), "tls-replication yes", "tls-cluster yes", "tls-auth-clients optional",
			"tls-cert-file /tls/tls.crt", "tls-key-file /tls/tls.key", "tls-ca-cert-file /tls/ca.crt")
	}
	if f.Password != "" {
		lines = append(lines, "requirepass "+strconv.Quote(f.Password))
	}
	if f.port(pod) == SentinelPort {
		return append(lines, "sentinel resolve-hostnames yes", "sentinel announce-hostnames yes", "sentinel announce-ip "+f.Host(pod))
	}
	lines = append(lines, `save ""`, "repl-diskless-sync-delay 0", "masterauth "+strconv.Quote(f.Password))
	if f.Rules != "" {
		lines = append(lines, fmt.Sprintf("user %s on >%s %s", ForeignUser, ForeignUserPassword, f.Rules))
	}
	switch f.Shape {
	case OneServer:
	case SentinelGroup:
		lines = append(lines, "replica-announce-ip "+f.Host(pod), `rename-command FLUSHALL ""`, `rename-command FLUSHDB ""`)
	case RedisCluster:
		// A replica that has received nothing yet is left out of CLUSTER SLOTS, so the primaries ping often.
		lines = append(lines, "cluster-enabled yes", "cluster-node-timeout 3000", "repl-ping-replica-period 1")
	}
	return append(lines, f.Config...)
}

func (f *Foreign) createPod(t testing.TB, pod string) {
	t.Helper()
	program := f.brand() + "-server"
	if f.port(pod) == SentinelPort {
		program = f.brand() + "-sentinel"
	}
	behindService := f.port(pod) == f.servicePort() && (f.Shape != OneServer || pod == f.Servers[0])
	metadata := map[string]any{"name": pod, "labels": map[string]any{"foreign": f.Name, "entry": strconv.FormatBool(behindService)}}
	Require(t, f.NS.CreateWith(t, Pods, metadata, fmt.Sprintf(`
nodeName: %s
hostname: %s
subdomain: %s-headless
terminationGracePeriodSeconds: 1
volumes: [{name: data, emptyDir: {}}, {name: tls, secret: {secretName: %[3]s-tls, optional: true}}]
containers:
- name: server
  image: %q
  imagePullPolicy: IfNotPresent
  command: [sh, -c, %q]
  env: [{name: PROGRAM, value: %s}, {name: CONFIG, value: %q}]
  volumeMounts: [{name: data, mountPath: /data}, {name: tls, mountPath: /tls}]
  securityContext: %s`, f.Node, pod, f.Name, f.image(), foreignScript, program, strings.Join(f.config(pod), "\n"),
		strings.ReplaceAll(RestrictedContainer, "\n", ""))))
}

// replicate makes a server a replica, also after a restart.
func (f *Foreign) replicate(t testing.TB, replica, primaryHost string) {
	t.Helper()
	Must(f.Ask(t, replica, "REPLICAOF", primaryHost, ServerPort))(t)
	Must(f.Ask(t, replica, "CONFIG", "REWRITE"))(t)
	f.Await(t, replica, "ROLE", AsReplica)
}

func (f *Foreign) formGroup(t testing.TB) {
	t.Helper()
	primary, replica := f.Servers[0], f.Servers[1]
	for _, pod := range slices.Concat(f.Servers, f.Sentinels) {
		byName := f.Direct(t, pod)
		byName.Address = f.Host(pod) + ":" + f.port(pod)
		Eventually(t, pod+" to be in DNS", func() error { return f.NS.Client(t).Answers(byName, "PING", Pong) })
	}
	// A Sentinel that starts later finds the replica at once, and not at its next look ten seconds on.
	f.replicate(t, replica, f.Host(primary))
	for _, pod := range f.Sentinels {
		Must(f.Ask(t, pod, "SENTINEL", "MONITOR", ForeignGroup, f.Host(primary), ServerPort, "2"))(t)
		Must(f.Ask(t, pod, "SENTINEL", "SET", ForeignGroup, "auth-pass", f.Password, "down-after-milliseconds", "3000", "failover-timeout", "10000"))(t)
		Must(f.Ask(t, pod, "SENTINEL", "RESET", ForeignGroup))(t) // Redis 6 keeps a link that it made before it had the password.
	}
	for _, pod := range f.Sentinels {
		f.Await(t, pod, "SENTINEL MASTER "+ForeignGroup, " flags master .* num-slaves 1 num-other-sentinels 2 ")
		f.Await(t, pod, "SENTINEL REPLICAS "+ForeignGroup, " master-link-status ok ")
	}
}

func (f *Foreign) formCluster(t testing.TB) {
	t.Helper()
	const slots = 16384
	primaries, replicas := f.Servers[:foreignShards], f.Servers[foreignShards:]
	for shard, pod := range primaries {
		command := []string{"CLUSTER", "ADDSLOTS"}
		for slot := shard * slots / foreignShards; slot < (shard+1)*slots/foreignShards; slot++ {
			command = append(command, strconv.Itoa(slot))
		}
		Must(f.Ask(t, pod, command...))(t)
		Must(f.Ask(t, pod, "CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(shard+1)))(t)
	}
	for i, pod := range f.Servers {
		for _, earlier := range f.Servers[:i] {
			Must(f.Ask(t, pod, "CLUSTER", "MEET", f.IP(t, earlier), ServerPort))(t)
		}
	}
	for shard, pod := range replicas {
		id := f.nodeID(t, primaries[shard])
		f.Await(t, pod, "CLUSTER NODES", id+` \S+ master `)
		Must(f.Ask(t, pod, "CLUSTER", "REPLICATE", id))(t)
	}
	for _, pod := range replicas {
		f.Await(t, pod, "ROLE", AsReplica)
	}
	for _, pod := range f.Servers {
		f.Await(t, pod, "CLUSTER INFO", "cluster_state:ok")
		f.Await(t, pod, "CLUSTER SLOTS", fmt.Sprintf(`(\b[0-9a-f]{40}\b.*){%d}`, len(f.Servers)))
	}
}
