package membercore

import (
	"fmt"
	"maps"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Setup is what a bundle means for the server's configuration, apart from the Gates and from paths in the pod.
type Setup struct {
	// Tunable are the user's options over Valkeeper's defaults.
	Tunable map[string]string
	// Identity tells the server who and where it is.
	Identity map[string]string
	// Fixed follow neither the user nor the member's place and role.
	Fixed map[string]string
	// Directives are the lines of the configuration file that are no options.
	Directives [][]string
	// Accounts are Valkeeper's own, but for that of the agent.
	Accounts []protocol.Account
	// AdmitsFollower is true if they include the follower's.
	AdmitsFollower   bool
	replicationRules []string
}

// Setup returns the configuration of the member's server under a bundle.
func (id Identity) Setup(bundle *protocol.Bundle) Setup {
	self, _ := bundle.Member(id.Name)
	s := Setup{
		Tunable: defaultOptions(bundle, self),
		Identity: map[string]string{
			"primaryuser": protocol.ReplicationAccount, "primaryauth": bundle.Keys[0].Password(protocol.ReplicationAccount),
			"replica-announce-ip": self.Endpoint.Host, "replica-announce-port": strconv.Itoa(self.Endpoint.Port),
		},
		Fixed: map[string]string{
			"unixsocketperm": "600", "protected-mode": "no", "replica-read-only": "yes",
			"shutdown-on-sigterm": "force", // Shutdown must not hang on a failed save.
		},
		replicationRules: []string{"+psync", "+sync", "+replconf", "+ping"}, // Dual-channel replication uses SYNC.
	}
	if _, set := bundle.Settings.Options["availability-zone"]; !set && id.Version.AtLeast("8.1") {
		s.Identity["availability-zone"] = self.Zone
	}
	authorityOf(bundle).addToSetup(&s, id, bundle)
	id.addFollower(&s, bundle)

	maps.Copy(s.Tunable, bundle.Settings.Options)
	if self.MaxMemory != 0 && !SetsReplicaBuffer(s.Tunable) {
		s.Tunable[bufferLimits] = strings.TrimSpace(fmt.Sprintf("replica %d 0 0 %s", ReplicaBuffer(self.MaxMemory), s.Tunable[bufferLimits]))
	}
	// The server's own snapshot schedule is of use only where the snapshot is what the server restarts from.
	startsFromSnapshot := bundle.Persistent && s.Tunable["appendonly"] != "yes"
	if _, set := s.Tunable["save"]; !set && !startsFromSnapshot {
		s.Tunable["save"] = ""
	}
	for _, module := range id.Modules(bundle.Settings) {
		s.Directives = append(s.Directives, append([]string{"loadmodule"}, module...))
	}
	s.Accounts = append(s.Accounts, bundle.Keys.Account(protocol.ReplicationAccount, s.replicationRules...))
	// A backup must not pass part of a source's copy off as the data.
	if bundle.Access != protocol.Closed {
		s.Accounts = append(s.Accounts, bundle.Keys.Account(protocol.BackupAccount, "+sync", "+replconf"))
	}
	return s
}

// Modules returns those that the server loads under the settings, each as its path and arguments.
func (id Identity) Modules(settings protocol.Settings) [][]string {
	if settings.ImageModules && len(settings.Modules) == 0 {
		return id.ImageModules
	}
	return settings.Modules
}

func defaultOptions(bundle *protocol.Bundle, self protocol.Member) map[string]string {
	options := map[string]string{
		"appendonly":               yesNo(bundle.Persistent),
		"maxmemory":                strconv.FormatInt(self.MaxMemory, 10),
		"repl-diskless-sync-delay": "0",
		"rdb-del-sync-files":       "yes",
	}
	// Shares of the default maxmemory follow the limit, whatever maxmemory the user has set.
	if self.MaxMemory != 0 {
		options["repl-backlog-size"] = strconv.FormatInt(self.MaxMemory/24, 10)
		options["maxmemory-clients"] = strconv.FormatInt(clientsMemory(self), 10)
	}
	// No script can be killed before this threshold, which is five seconds by default.
	if half := BusyTimeout(bundle) / 2; half < 5*time.Second {
		options["busy-reply-threshold"] = strconv.FormatInt(half.Milliseconds(), 10)
	}
	return options
}

// clientsMemory is what the pod has room for in clients' connections, whether the server or the agent holds them.
func clientsMemory(self protocol.Member) int64 { return self.MaxMemory / 6 }

const bufferLimits = "client-output-buffer-limit"

// ReplicaBuffer is what may wait for replicas. It causes no eviction, so it has to fit between maxmemory and the limit.
func ReplicaBuffer(maxMemory int64) int64 { return maxMemory / 5 }

// SetsReplicaBuffer reports whether options have a limit of their own for that.
func SetsReplicaBuffer(options map[string]string) bool {
	classes := strings.ToLower(options[bufferLimits])
	return strings.Contains(classes, "replica") || strings.Contains(classes, "slave")
}

// clusterAddresses keep the bus and replication on the member's own Service, wherever clients are sent.
func (id Identity) clusterAddresses(bundle *protocol.Bundle) map[string]string {
	self, _ := bundle.Member(id.Name)
	ports, client := bundle.TLS.Ports(), id.clientEndpoint(self, bundle)
	options := map[string]string{
		"cluster-announce-port": strconv.Itoa(ports.Plain), "cluster-announce-tls-port": strconv.Itoa(ports.TLS),
		"cluster-announce-ip": self.IP, "cluster-announce-hostname": "", "cluster-preferred-endpoint-type": "ip",
		"cluster-announce-client-ipv4": "", "cluster-announce-client-ipv6": "",
	}
	if id.Version.AtLeast("9.0") {
		announced := protocol.Ports{Plain: client.Port}
		if bundle.TLS != nil {
			announced = protocol.Ports{Plain: self.PlainPort, TLS: client.Port}
		}
		options["cluster-announce-client-port"], options["cluster-announce-client-tls-port"] = strconv.Itoa(announced.Plain), strconv.Itoa(announced.TLS)
	}
	ip := id.podIP(self)
	if _, err := netip.ParseAddr(client.Host); err == nil {
		ip = client.Host
	} else {
		options["cluster-announce-hostname"], options["cluster-preferred-endpoint-type"] = client.Host, "hostname"
	}
	if isIPv6(ip) {
		options["cluster-announce-client-ipv6"] = ip
	} else {
		options["cluster-announce-client-ipv4"] = ip
	}
	return options
}

// clientEndpoint is where the cluster is to send clients for this member.
func (id Identity) clientEndpoint(self protocol.Member, bundle *protocol.Bundle) protocol.Endpoint {
	port := bundle.TLS.Ports().Main()
	// Before 9.0 a server cannot announce another port. The operator says so in the status.
	if self.Client.Host == "" || self.Client.Port != port && !id.Version.AtLeast("9.0") {
		return protocol.Endpoint{Host: id.podIP(self), Port: port}
	}
	return self.Client
}

// podIP returns the pod's address in the family of its Service.
func (id Identity) podIP(self protocol.Member) string {
	for _, ip := range id.IPs {
		if isIPv6(ip) == isIPv6(self.IP) {
			return ip
		}
	}
	return self.IP
}

func isIPv6(ip string) bool { return strings.Contains(ip, ":") }

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
