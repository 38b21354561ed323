package valkey

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// PreferredPriority is the replica-priority of a replica that asks to be promoted next.
const PreferredPriority = "1"

// Watched describes a group as the Sentinel sees it. It reports false if the Sentinel does not watch the group.
func (c *Conn) Watched(ctx context.Context, group protocol.Group) (protocol.GroupView, bool, error) {
	view := protocol.GroupView{Name: group.Name}
	primary, err := c.record(ctx, "SENTINEL", "MASTER", group.Name)
	if errors.Is(err, errNoSuchGroup) {
		return view, false, nil
	} else if err != nil {
		return view, false, err
	}
	// Unlike the record above, this names the promoted replica as soon as it is promoted.
	address, err := c.list(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", group.Name)
	if err != nil || len(address) != 2 {
		return view, false, err
	}
	named := fields{"ip": address[0], "port": address[1]}.endpoint("ip", "port")
	view.Primary = protocol.NameAt(group.Members, named)
	view.Epoch = primary.number("config-epoch")
	view.FailingOver = strings.Contains(primary["flags"], "failover_in_progress")
	if named == primary.endpoint("ip", "port") {
		isPrimary := primary["role-reported"] == "master"
		view.Healthy, view.Unlinked = isPrimary && primary["flags"] == "master", isPrimary && primary["flags"] == "master,disconnected"
		view.LastPong = time.Duration(primary.number("last-ok-ping-reply")) * time.Millisecond
	} else {
		view.Healthy = true
	}

	replicas, err := c.records(ctx, "SENTINEL", "REPLICAS", group.Name)
	if err != nil {
		return view, false, err
	}
	for _, replica := range replicas {
		name := protocol.NameAt(group.Members, replica.endpoint("ip", "port"))
		// A backup takes its snapshot as a replica would, but has no port.
		if name == "" && replica.number("port") != 0 {
			view.Strangers++
		}
		if name == "" || replica["flags"] != "slave" || replica["runid"] == "" || replica["role-reported"] != "slave" {
			continue
		}
		// After a failed login every ping is refused, and the Sentinel takes a failure timeout to flag that.
		const slackMillis = 20
		if replica.number("last-ok-ping-reply") > replica.number("last-ping-reply")+slackMillis {
			continue
		}
		view.Candidates = append(view.Candidates, name)
		if replica["slave-priority"] == PreferredPriority {
			view.Preferred = append(view.Preferred, name)
		}
	}
	if view.Choice, err = c.choice(ctx, group, primary, replicas); err != nil {
		return view, false, err
	}
	slices.Sort(view.Candidates)
	slices.Sort(view.Preferred)

	peers, err := c.records(ctx, "SENTINEL", "SENTINELS", group.Name)
	for _, peer := range peers {
		if flags := peer["flags"]; !strings.Contains(flags, "disconnected") && !strings.Contains(flags, "s_down") {
			view.Peers++
		}
	}
	for _, watched := range slices.Concat([]fields{primary}, replicas, peers) {
		// While it waits for a busy primary it flags nothing, and gives up no dial that hangs.
		isSilent := time.Duration(watched.number("last-ok-ping-reply"))*time.Millisecond > group.FailureTimeout
		if isSilent || strings.Contains(watched["flags"], "s_down") {
			view.Down = append(view.Down, watched.endpoint("ip", "port"))
		}
	}
	slices.SortFunc(view.Down, func(a, b protocol.Endpoint) int { return strings.Compare(a.String(), b.String()) })
	return view, true, err
}

// choice returns the replica that the Sentinel is promoting. If it has only one to choose from, that is known as soon as it leads.
func (c *Conn) choice(ctx context.Context, group protocol.Group, primary fields, replicas []fields) (protocol.Choice, error) {
	if !slices.Contains([]string{"select_slave", "send_slaveof_noone", "wait_promotion"}, primary["failover-state"]) {
		return protocol.Choice{}, nil
	}
	chosen := slices.IndexFunc(replicas, func(replica fields) bool { return len(replicas) == 1 || strings.Contains(replica["flags"], "promoted") })
	if chosen < 0 {
		return protocol.Choice{}, nil
	}
	id, err := c.text(ctx, "SENTINEL", "MYID")
	if err != nil {
		return protocol.Choice{}, err
	}
	// No reply has the failover's epoch, but the leader has voted for itself in it. A request for a vote in epoch 0 only shows the last.
	reply, err := c.do(ctx, "SENTINEL", "IS-MASTER-DOWN-BY-ADDR", primary["ip"], primary["port"], "0", id)
	if err != nil {
		return protocol.Choice{}, err
	}
	vote, err := reply.ToArray()
	if err != nil || len(vote) != 3 {
		return protocol.Choice{}, err
	}
	if leader, err := vote[1].ToString(); err != nil || leader != id {
		return protocol.Choice{}, err
	}
	epoch, err := vote[2].AsInt64()
	return protocol.Choice{Member: protocol.NameAt(group.Members, replicas[chosen].endpoint("ip", "port")), Epoch: epoch}, err
}

// Proclaim tells the Sentinel of a group's primary as a peer would. It takes any sender for a peer, so the message names one that it knows.
func (c *Conn) Proclaim(ctx context.Context, group string, primary protocol.Endpoint, epoch int64) error {
	peers, err := c.records(ctx, "SENTINEL", "SENTINELS", group)
	if err != nil || len(peers) == 0 {
		return err
	}
	hello := fmt.Sprintf("%s,%s,%s,%d,%s,%s,%d,%[4]d", peers[0]["ip"], peers[0]["port"], peers[0]["runid"], epoch, group, primary.Host, primary.Port)
	return c.run(ctx, "PUBLISH", "__sentinel__:hello", hello)
}

// ForceFailover has the Sentinel promote a replica without an election. The old primary must not be taking writes.
func (c *Conn) ForceFailover(ctx context.Context, group string) error {
	return c.run(ctx, "SENTINEL", "FAILOVER", group)
}

// SetDownAfter changes how long the servers of a group may be silent before the Sentinel takes them for down.
func (c *Conn) SetDownAfter(ctx context.Context, group string, silence time.Duration) error {
	return c.run(ctx, "SENTINEL", "SET", group, "down-after-milliseconds", strconv.FormatInt(silence.Milliseconds(), 10))
}

// Quicken makes the Sentinel look at servers more often. By default what it knows of a replica may be ten seconds old,
// and it spends fifteen on a connection to a pod that has gone.
func (c *Conn) Quicken(ctx context.Context) error {
	return c.run(ctx, "SENTINEL", "DEBUG", "INFO-PERIOD", "1000", "PING-PERIOD", "500", "MIN-LINK-RECONNECT-PERIOD", "1500")
}

// SentinelMemory is what a Sentinel has written to its configuration file about its past decisions.
type SentinelMemory struct {
	CurrentEpoch int64
	Groups       map[string]GroupMemory
}

// GroupMemory is what a Sentinel remembers about one group.
type GroupMemory struct {
	Primary protocol.Endpoint
	// ConfigEpoch is when Primary was chosen, and LeaderEpoch the last election that the Sentinel voted in.
	ConfigEpoch, LeaderEpoch int64
}

// ParseSentinelMemory reads a sentinel.conf.
func ParseSentinelMemory(conf string) SentinelMemory {
	memory := SentinelMemory{Groups: map[string]GroupMemory{}}
	for line := range strings.Lines(conf) {
		words := append(strings.Fields(strings.ReplaceAll(line, `"`, "")), make([]string, 5)...)
		if words[0] != "sentinel" {
			continue
		}
		number := func(i int) int64 { n, _ := strconv.ParseInt(words[i], 10, 64); return n }
		group := memory.Groups[words[2]]
		switch words[1] {
		case "current-epoch":
			memory.CurrentEpoch = number(2)
			continue
		case "monitor":
			group.Primary = protocol.Endpoint{Host: words[3], Port: int(number(4))}
		case "config-epoch":
			group.ConfigEpoch = number(3)
		case "leader-epoch":
			group.LeaderEpoch = number(3)
		default:
			continue
		}
		memory.Groups[words[2]] = group
	}
	return memory
}
