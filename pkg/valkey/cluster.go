package valkey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// Cluster describes the cluster as the server sees it.
func (c *Conn) Cluster(ctx context.Context) (*protocol.ClusterView, error) {
	nodes, err := c.text(ctx, "CLUSTER", "NODES")
	if err != nil {
		return nil, err
	}
	info, err := c.text(ctx, "CLUSTER", "INFO")
	if err != nil {
		return nil, err
	}
	view, err := parseNodes(nodes)
	if err != nil {
		return nil, err
	}
	view.OK = strings.Contains(info, "cluster_state:ok")
	return view, nil
}

const pingOverdue = 250 * time.Millisecond

func parseNodes(text string) (*protocol.ClusterView, error) {
	const idField, flagsField, primaryField, pingField, epochField, linkField, slotsField = 0, 2, 3, 4, 6, 7, 8
	view := &protocol.ClusterView{}
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) < slotsField {
			return nil, fmt.Errorf("CLUSTER NODES has a short line: %q", line)
		}
		flags := strings.Split(words[flagsField], ",")
		if slices.Contains(flags, "handshake") {
			continue // Its ID is made up until the handshake ends.
		}
		node := protocol.ClusterNode{
			ID:        words[idField],
			PrimaryID: strings.TrimPrefix(words[primaryField], "-"),
			Connected: words[linkField] == "connected",
			Failing:   slices.Contains(flags, "fail") || slices.Contains(flags, "fail?"),
			Replaced:  slices.Contains(flags, "noaddr"),
		}
		if sent, _ := strconv.ParseInt(words[pingField], 10, 64); sent != 0 { // It is zero unless a ping is on its way.
			node.Unanswered = time.Since(time.UnixMilli(sent)) > pingOverdue
		}
		var owned []string
		for _, word := range words[slotsField:] {
			if strings.HasPrefix(word, "[") {
				markOpen(&view.Migrating, word, "->-")
				markOpen(&view.Importing, word, "-<-")
			} else {
				owned = append(owned, word)
			}
		}
		var err error
		if node.Epoch, err = strconv.ParseInt(words[epochField], 10, 64); err != nil {
			return nil, fmt.Errorf("CLUSTER NODES has a bad epoch: %w", err)
		}
		if node.Slots, err = slots.Parse(strings.Join(owned, ",")); err != nil {
			return nil, err
		}
		if slices.Contains(flags, "myself") {
			view.Self = node
		} else {
			view.Peers = append(view.Peers, node)
		}
	}
	slices.SortFunc(view.Peers, func(a, b protocol.ClusterNode) int { return strings.Compare(a.ID, b.ID) })
	return view, nil
}

// ParseClientEndpoints reads from a nodes.conf where clients are sent for each node, by ID. CLUSTER NODES cannot tell: it
// shows one family of address, which on a Unix socket need not be the one that clients use.
func ParseClientEndpoints(conf string) map[string]protocol.Endpoint {
	endpoints := map[string]protocol.Endpoint{}
	for line := range strings.Lines(conf) {
		id, rest, _ := strings.Cut(line, " ")
		address, _, _ := strings.Cut(rest, " ")
		parts := strings.Split(address, ",") // ip:port@bus,hostname,name=value,...
		if len(parts) < 2 {
			continue
		}
		extra := fields{}
		for _, part := range parts[2:] {
			name, value, _ := strings.Cut(part, "=")
			extra[name] = value
		}
		endpoints[id] = protocol.Endpoint{
			Host: cmp.Or(parts[1], extra["client-ipv4"], extra["client-ipv6"]),
			Port: int(cmp.Or(extra.number("client-tls-port"), extra.number("client-tcp-port"), extra.number("tls-port"), protocol.ServerPort)),
		}
	}
	return endpoints
}

var importMark = regexp.MustCompile(` \[\d+-<-[0-9a-f]+\]`)

// WithoutImports returns a nodes.conf with no slot marked as being imported.
func WithoutImports(conf []byte) []byte { return importMark.ReplaceAll(conf, nil) }

var zoneField = regexp.MustCompile(`,availability-zone=[^, ]*`)

// WithoutZones returns a nodes.conf that Valkey 9.0 can read, which takes 9.1's zones for damage.
func WithoutZones(conf []byte) []byte { return zoneField.ReplaceAll(conf, nil) }

var nodeAddress = regexp.MustCompile(`(?m)^([0-9a-f]{40}) ([0-9a-f.:]+):\d+@\d+`)

// WithOnlyAddresses returns a nodes.conf in which every node at another IP than the given ones is at a closed address.
// Such a node is found again when it is met, or calls.
func WithOnlyAddresses(conf []byte, ips []string) []byte {
	return nodeAddress.ReplaceAllFunc(conf, func(start []byte) []byte {
		if slices.Contains(ips, string(nodeAddress.FindSubmatch(start)[2])) {
			return start
		}
		return nodeAddress.ReplaceAll(start, []byte("$1 127.0.0.1:1@1"))
	})
}

// markOpen records a word such as "[93->-nodeid]" if it has the given arrow.
func markOpen(open *map[int]string, word, arrow string) {
	number, id, ok := strings.Cut(strings.Trim(word, "[]"), arrow)
	if slot, err := strconv.Atoi(number); ok && err == nil {
		if *open == nil {
			*open = map[int]string{}
		}
		(*open)[slot] = id
	}
}

// Meet introduces the node to another. The bus has no password: the caller must be sure who is at the address.
func (c *Conn) Meet(ctx context.Context, ip string) error {
	return c.MeetAt(ctx, protocol.Endpoint{Host: ip, Port: protocol.ServerPort})
}

// MeetAt is Meet for a node with any client port.
func (c *Conn) MeetAt(ctx context.Context, server protocol.Endpoint) error {
	return c.run(ctx, "CLUSTER", "MEET", server.Host, strconv.Itoa(server.Port), strconv.Itoa(protocol.BusPort))
}

// Replicate makes the node a replica. The server refuses if it is a primary with slots or keys.
func (c *Conn) Replicate(ctx context.Context, id string) error {
	return c.run(ctx, "CLUSTER", "REPLICATE", id)
}

// Forget drops a node. One that is already forgotten is no error.
func (c *Conn) Forget(ctx context.Context, id string) error {
	if err := c.run(ctx, "CLUSTER", "FORGET", id); !errors.Is(err, errUnknownNode) {
		return err
	}
	return nil
}

// FailoverMode is how much consent a cluster replica seeks before it takes over.
type FailoverMode string

// The modes of CLUSTER FAILOVER.
const (
	// WithPrimary has the primary hold its writes until the replica has caught up.
	WithPrimary FailoverMode = ""
	// WithVotes skips the primary but needs a majority of the others.
	WithVotes FailoverMode = "FORCE"
	// Alone asks no one.
	Alone FailoverMode = "TAKEOVER"
)

// Failover starts the replica's promotion.
func (c *Conn) Failover(ctx context.Context, mode FailoverMode) error {
	if mode == WithPrimary {
		return c.run(ctx, "CLUSTER", "FAILOVER")
	}
	return c.run(ctx, "CLUSTER", "FAILOVER", string(mode))
}

// SetEpoch gives a node that knows no other its own epoch, which spares a new cluster the rounds that settle ties.
func (c *Conn) SetEpoch(ctx context.Context, epoch int) error {
	return c.run(ctx, "CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(epoch))
}

// AddSlots takes slots that the node believes unassigned.
func (c *Conn) AddSlots(ctx context.Context, set slots.Set) error {
	return c.run(ctx, append([]string{"CLUSTER", "ADDSLOTSRANGE"}, rangeWords(set)...)...)
}

// UnassignSlots makes the node believe slots unassigned.
func (c *Conn) UnassignSlots(ctx context.Context, set slots.Set) error {
	return c.run(ctx, append([]string{"CLUSTER", "DELSLOTSRANGE"}, rangeWords(set)...)...)
}

// BumpEpoch makes the node's claims outrank all that it knows of.
func (c *Conn) BumpEpoch(ctx context.Context) error { return c.run(ctx, "CLUSTER", "BUMPEPOCH") }

func rangeWords(set slots.Set) []string {
	var words []string
	for _, r := range set {
		words = append(words, strconv.Itoa(r.First), strconv.Itoa(r.Last))
	}
	return words
}
