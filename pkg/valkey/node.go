package valkey

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// Node is what a follower needs to know of any Redis or Valkey.
type Node struct {
	// RunID is new at each start of the server.
	RunID  string
	Uptime time.Duration
	// Valkey is empty for Redis.
	Valkey                                 protocol.ServerVersion
	IsCluster, IsSentinel, IsPrimary, Busy bool
	// Upstream is the address that a replica follows, and Replicas are those of a server's own.
	Upstream string
	LinkUp   bool
	Replicas []string

	// Stream is the replication ID. Up to the offset Branch it is the same as PreviousStream.
	Stream, PreviousStream string
	Offset, Branch         int64
	// BacklogFrom is the earliest offset that the server can continue from, if it HasBacklog.
	BacklogFrom int64
	HasBacklog  bool

	// MayBeHeld is false if the server says that it has no SupersededHold. Redis does not say.
	MayBeHeld bool

	// Keys counts them by database.
	Keys                  map[int]int64
	DataMemory, MaxMemory int64
}

// KeyCount returns the number of keys in all databases.
func (n Node) KeyCount() (count int64) {
	for _, keys := range n.Keys {
		count += keys
	}
	return count
}

// Descends reports whether the server's data comes from that of a stream at an offset, or will once it has caught up.
func (n Node) Descends(stream string, offset int64) bool {
	return n.Stream == stream || n.PreviousStream == stream && offset <= n.Branch
}

// Node describes the server.
func (s *Session) Node() (Node, error) {
	info, err := s.do("INFO")
	return parseNode(info.String()), err
}

func parseNode(text string) Node {
	f := parseFields(text, "\r\n", ":")
	n := Node{
		RunID: f["run_id"], Uptime: time.Duration(f.number("uptime_in_seconds")) * time.Second,
		Valkey: protocol.ServerVersion(f["valkey_version"]), IsCluster: f.flag("cluster_enabled"),
		IsSentinel: cmp.Or(f["server_mode"], f["redis_mode"]) == "sentinel", IsPrimary: f["role"] == "master",
		Busy: f.flag("loading") || f.flag("master_sync_in_progress"), LinkUp: f["master_link_status"] == "up",
		Stream: f["master_replid"], PreviousStream: f["master_replid2"], Offset: f.number("master_repl_offset"),
		// The server names the first byte after each of these.
		Branch: f.number("second_repl_offset") - 1, BacklogFrom: f.number("repl_backlog_first_byte_offset") - 1,
		HasBacklog: f.flag("repl_backlog_active"), Keys: map[int]int64{},
		DataMemory: f.number("used_memory_dataset"), MaxMemory: f.number("maxmemory"),
	}
	n.MayBeHeld = f[pauseLeft] == "" || f.number(pauseLeft) > (SupersededHold/2).Milliseconds()
	if upstream := f.endpoint("master_host", "master_port"); upstream.Host != "" {
		n.Upstream = upstream.String()
	}
	for name, text := range f {
		details := parseFields(text, ",", "=")
		if database, err := strconv.Atoi(strings.TrimPrefix(name, "db")); err == nil && details.number("keys") > 0 {
			n.Keys[database] = details.number("keys")
		}
		// Backups and followers have no port.
		if replica := details.endpoint("ip", "port"); strings.HasPrefix(name, "slave") && replica.Port != 0 && details["state"] == "online" {
			n.Replicas = append(n.Replicas, replica.String())
		}
	}
	slices.Sort(n.Replicas)
	return n
}

// ClusterView returns the cluster as the server sees it.
func (s *Session) ClusterView() (*protocol.ClusterView, error) {
	nodes, err := s.do("CLUSTER", "NODES")
	if err != nil {
		return nil, err
	}
	return parseNodes(nodes.String())
}

// SlotOwners are the nodes of one shard, the primary first, at the addresses that clients are sent to.
type SlotOwners struct {
	Slots     slots.Set
	Addresses []string
}

// SlotOwners lists the shards that have slots, in the order of those. ownHost stands for a host that the server leaves out.
func (s *Session) SlotOwners(ownHost string) ([]SlotOwners, error) {
	const first, last, nodes, host, port, id = 0, 1, 2, 0, 1, 2
	ranges, err := s.do("CLUSTER", "SLOTS")
	slices.SortFunc(ranges.items, func(a, b value) int { return cmp.Compare(a.item(first).number, b.item(first).number) })
	var shards []SlotOwners
	byPrimary := map[string]int{}
	for _, r := range ranges.items {
		primary := r.item(nodes).item(id).String()
		if _, known := byPrimary[primary]; !known {
			byPrimary[primary], shards = len(shards), append(shards, SlotOwners{})
		}
		shard := &shards[byPrimary[primary]]
		shard.Slots, shard.Addresses = shard.Slots.Union(slots.Set{{First: int(r.item(first).number), Last: int(r.item(last).number)}}), nil
		for _, node := range r.items[min(nodes, len(r.items)):] {
			endpoint := protocol.Endpoint{Host: cmp.Or(node.item(host).String(), ownHost), Port: int(node.item(port).number)}
			shard.Addresses = append(shard.Addresses, endpoint.String())
		}
	}
	return shards, err
}

// PrimaryOf asks a Sentinel for the address of a group's primary. It returns "" if the Sentinel has no such group.
func (s *Session) PrimaryOf(group string) (string, error) {
	address, err := s.do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", group)
	if len(address.items) < 2 {
		return "", err
	}
	return net.JoinHostPort(address.item(0).String(), address.item(1).String()), err
}

// SupersededHold is how long a source's writes are held after a cutover. No one else pauses for years, so an agent that
// finds such a pause knows what it means.
const SupersededHold = 4000 * 24 * time.Hour

const pauseLeft = "paused_timeout_milliseconds"

// isSuperseded takes no other long pause for a hold. A server pauses without end while it shuts down or runs FAILOVER.
func (f fields) isSuperseded() bool {
	const noticedWithin = 90 * 24 * time.Hour
	age := SupersededHold.Milliseconds() - f.number(pauseLeft)
	return age >= 0 && age < noticedWithin.Milliseconds()
}

// PauseWrites holds clients' writes for at least the given time.
func (s *Session) PauseWrites(length time.Duration) error {
	_, err := s.do("CLIENT", "PAUSE", strconv.FormatInt(length.Milliseconds(), 10), "WRITE")
	return err
}

// ResumeWrites ends PauseWrites.
func (s *Session) ResumeWrites() error {
	_, err := s.do("CLIENT", "UNPAUSE")
	return err
}
