package sentinelcore

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// peerRules are the rights of one Sentinel on another.
var peerRules = []string{"+auth", "+ping", "+client|setname", "+sentinel|is-master-down-by-addr", "+publish", "&__sentinel__:hello"}

// Identity is what a Sentinel's agent knows of itself before it has a bundle.
type Identity struct {
	pod.Pod
	Version protocol.ServerVersion
	// Password is that of the agent's account. It never leaves the process.
	Password string
}

// Socket is where the agent reaches its Sentinel.
func (id Identity) Socket() string { return filepath.Join(id.RunDir, "sentinel.sock") }

// Conf returns sentinel.conf. Without a memory it describes every group with a blank primary: a text that changes
// exactly when the Sentinel has to restart.
func (id Identity) Conf(bundle *protocol.Bundle, memory *valkey.SentinelMemory) []byte {
	self, _ := bundle.Member(id.Name)
	var file valkey.ConfFile
	file.AddOptions(map[string]string{
		"port": "0", "dir": id.RunDir, "protected-mode": "no", "unixsocket": id.Socket(), "unixsocketperm": "600",
	})
	file.AddOptions(id.TLSOptions(bundle.TLS))
	file.Add(pod.PortOption(bundle.TLS), strconv.Itoa(bundle.TLS.Ports().OfSentinels().Main()))
	if bundle.TLS != nil {
		// A Sentinel cannot be told to read its files again. From 9.1 it notices a new certificate by itself.
		needsRestart := bundle.TLS.Trusted()
		if id.Version.AtLeast("9.1") {
			file.Add("tls-auto-reload-interval", "1")
		} else {
			needsRestart += bundle.TLS.Certificate
		}
		file.Comment(protocol.HashPassword(needsRestart))
		if bundle.TLS.AllowPlaintext {
			file.Comment("the agent serves plain clients")
		}
	}
	file.Add("sentinel", "resolve-hostnames", "yes")
	file.Add("sentinel", "announce-hostnames", "yes")
	own := protocol.Account{Name: protocol.AgentAccount, Hashes: []string{protocol.HashPassword(id.Password)}, Rules: []string{"&*", "+@all"}}
	clients := []protocol.Account{bundle.SentinelClient}
	if memory != nil {
		clients = clientAccounts(bundle) // These change without a restart.
	}
	for _, account := range append(clients, own, bundle.Keys.Account(protocol.SentinelAccount, peerRules...)) {
		file.Add(append([]string{"user"}, valkey.AccountWords(account)...)...)
	}
	file.Add("sentinel", "myid", sentinelID(bundle, self))
	file.Add("sentinel", "announce-ip", self.Endpoint.Host)
	file.Add("sentinel", "announce-port", strconv.Itoa(self.Endpoint.Port))
	file.Add("sentinel", "sentinel-user", protocol.SentinelAccount)
	file.Add("sentinel", "sentinel-pass", bundle.Keys[0].Password(protocol.SentinelAccount))

	if memory != nil {
		file.Add("sentinel", "current-epoch", strconv.FormatInt(memory.CurrentEpoch, 10))
	}
	for _, group := range bundle.Groups {
		if memory == nil {
			file.Comment(group.Instance)
			addGroup(&file, bundle, self, group, valkey.GroupMemory{})
		} else if remembered, ok := memory.Groups[group.Name]; ok {
			addGroup(&file, bundle, self, group, remembered)
		}
	}
	return file.Bytes()
}

func addGroup(file *valkey.ConfFile, bundle *protocol.Bundle, self protocol.Member, group protocol.Group, memory valkey.GroupMemory) {
	add := func(directive string, words ...string) {
		file.Add(append([]string{"sentinel", directive, group.Name}, words...)...)
	}
	milliseconds := func(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

	add("monitor", memory.Primary.Host, strconv.Itoa(memory.Primary.Port), strconv.Itoa(group.Quorum))
	add("config-epoch", strconv.FormatInt(memory.ConfigEpoch, 10))
	add("leader-epoch", strconv.FormatInt(memory.LeaderEpoch, 10))
	add("auth-user", protocol.SentinelAccount)
	add("auth-pass", group.Keys[0].Password(protocol.SentinelAccount))
	options := map[string]string{
		"down-after-milliseconds": milliseconds(group.FailureTimeout),
		// A split vote is held again after twice this. Sentinel's default would make that six minutes.
		"failover-timeout": milliseconds(max(group.FailureTimeout, 3*time.Second)),
		"parallel-syncs":   strconv.Itoa(len(group.Members)),
	}
	maps.Copy(options, group.Options)
	for _, name := range slices.Sorted(maps.Keys(options)) {
		add(name, options[name])
	}

	for _, member := range group.Members {
		if member.Endpoint != memory.Primary {
			add("known-replica", member.Endpoint.Host, strconv.Itoa(member.Endpoint.Port))
		}
	}
	for _, peer := range bundle.Sentinels {
		if peer.Name != self.Name {
			add("known-sentinel", peer.Endpoint.Host, strconv.Itoa(peer.Endpoint.Port), sentinelID(bundle, peer))
		}
	}
}

// sentinelID is the same for every pod of that name. With random IDs, replaced Sentinels would pile up as silent
// voters until no majority was possible.
func sentinelID(bundle *protocol.Bundle, sentinel protocol.Member) string {
	sum := sha256.Sum256([]byte(bundle.Instance + "/" + sentinel.Name))
	return hex.EncodeToString(sum[:20])
}
