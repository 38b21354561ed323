package render

import (
	"cmp"
	"strconv"

	"valkeeper.dev/valkeeper/pkg/acl"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Placement is what Kubernetes has given one pod.
type Placement struct {
	Name      string
	Sentinel  bool
	Shard     int
	ServiceIP string
	// External is where clients outside the cluster reach the pod, or zero.
	External protocol.Endpoint
	// ExternalPlainPort is the port beside that for plain clients, if both kinds are served.
	ExternalPlainPort int
	Zone              string
	// MemoryLimit is the limit that the container really has, or 0.
	MemoryLimit int64
	// DiskLimit is its limit of ephemeral storage, or 0.
	DiskLimit int64
	// Scheduled is true when the pod has a node.
	Scheduled bool
}

// Bundle returns what the agents need, with no generation and no certificate yet. Pods that have no address are left out.
func (in Instance) Bundle(credentials state.Credentials, accounts []protocol.Account, pods []Placement) *protocol.Bundle {
	settings, _ := in.Spec.Settings() // A spec with errors is never accepted.
	anonymous := in.Spec.Reach().Anonymous
	bundle := &protocol.Bundle{
		Version: protocol.Version, Namespace: in.Namespace, Instance: in.Name, Authority: in.Spec.Authority(), Keys: credentials.Keys,
		FailureTimeout: in.Spec.Timeout(), Fencing: in.Spec.Fencing.Enabled(), Persistent: in.Spec.Persistent(),
		Settings: settings, Accounts: Accounts(accounts, anonymous && !in.Restoring), SharedSentinels: in.Spec.SharedSentinels(),
	}
	if own := in.Spec.MaxMemory(); in.Following && in.Spec.Option("maxmemory") != "" {
		raised := withHeadroom(own)
		if limit := in.Spec.MemoryLimit(); limit != 0 {
			raised = min(raised, withHeadroom(spec.SafeMaxMemory(limit)))
		}
		bundle.Settings.Options["maxmemory"] = strconv.FormatInt(max(own, raised), 10)
	}
	if in.Spec.BusyTimeout != nil {
		bundle.BusyTimeout = in.Spec.BusyTimeout.Duration
	}
	for _, pod := range pods {
		switch member := in.member(pod); {
		case pod.ServiceIP == "":
		case pod.Sentinel:
			bundle.Sentinels = append(bundle.Sentinels, member)
		default:
			bundle.Members = append(bundle.Members, member)
		}
	}
	if in.Spec.SentinelCount() > 0 {
		bundle.SentinelClient = acl.SentinelClientAccount(credentials.SentinelPassword, anonymous || in.Spec.Sentinels().Anonymous)
	}
	if bundle.Authority == protocol.BySentinel && !in.Spec.SentinelsOnly {
		options, _ := in.Spec.SentinelOptions()
		bundle.Groups = []protocol.Group{{
			Name: in.Spec.Group(in.Namespace, in.Name), Instance: in.Name, Keys: credentials.Keys, Members: bundle.Members,
			Quorum: in.Spec.Quorum(in.Spec.SentinelCount()), FailureTimeout: bundle.FailureTimeout, Options: options,
		}}
	}
	return bundle
}

// withHeadroom is the maxmemory of a standby. It cannot evict, and a source of the same size may be full to the brim.
func withHeadroom(maxMemory int64) int64 { return maxMemory + maxMemory/10 }

// Accounts returns the accounts with the default user open to anyone, or not.
func Accounts(accounts []protocol.Account, anonymous bool) []protocol.Account {
	result := make([]protocol.Account, len(accounts))
	for i, account := range accounts {
		result[i] = acl.Opened(account, anonymous && account.Name == acl.DefaultUser)
	}
	return result
}

func (in Instance) member(pod Placement) protocol.Member {
	ports := in.Spec.Ports()
	if pod.Sentinel {
		ports = ports.OfSentinels()
	}
	port := ports.Main()
	member := protocol.Member{Name: pod.Name, Shard: pod.Shard, IP: pod.ServiceIP, Endpoint: protocol.Endpoint{Host: pod.ServiceIP, Port: port}}
	if ports.TLS != 0 && ports.Plain != 0 {
		member.PlainPort = cmp.Or(pod.ExternalPlainPort, ports.Plain)
	}
	announced := pod.External
	if announced.Host == "" && in.Spec.TLS != nil {
		announced = protocol.Endpoint{Host: names.Host(in.Namespace, pod.Name), Port: port} // Clients verify names.
	}
	switch {
	case announced.Host == "":
	case in.Spec.Arch == api.ArchFailover:
		member.Endpoint = announced // Sentinel gives clients the address that it monitors.
	default:
		member.Client = announced
	}
	if pod.Sentinel {
		return member
	}
	// Use the lower of the current and the desired limit, so that maxmemory is lowered before the limit is, and raised
	// after it.
	limit := in.Spec.MemoryLimit()
	if pod.MemoryLimit != 0 && (limit == 0 || pod.MemoryLimit < limit) {
		limit = pod.MemoryLimit
	}
	member.Zone, member.MaxMemory = pod.Zone, spec.SafeMaxMemory(limit)
	if in.Following {
		member.MaxMemory = withHeadroom(member.MaxMemory)
	}
	member.Shrinking = pod.Scheduled && limit != pod.MemoryLimit
	member.DiskLimit = cmp.Or(pod.DiskLimit, in.Spec.Resources.Limits.StorageEphemeral().Value())
	return member
}
