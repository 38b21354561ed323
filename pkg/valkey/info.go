package valkey

import (
	"context"
	"strconv"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Info is what the agent needs from INFO.
type Info struct {
	Loading bool

	Primary bool
	// Stream is the replication ID, and Offset the position in it.
	Stream string
	Offset int64
	// Upstream is the server that a replica follows, and LinkUp is true once it has synced and while it is connected.
	Upstream        protocol.Endpoint
	LinkUp, Syncing bool
	Replicas        []Replica
	// Changes counts writes since the last snapshot. Skips counts the commands of a primary that the server failed to run.
	Changes, Skips int64
	// RefusedWrites counts the replies READONLY. Refusals adds those of the kind ERR, which a replica gives to WAIT and to scripts.
	RefusedWrites, Refusals int64

	AOFEnabled bool
	// AOFWhole is true when no rewrite of the append-only file is pending and the last one succeeded.
	AOFWhole    bool
	Saving      bool
	LastSave    time.Time
	DiskProblem string
	// AOFWriteFailed makes the server refuse writes. So does SaveFailed, if it saves on a schedule and is told to stop.
	AOFWriteFailed, SaveFailed bool
	// Rewrites and Saves count those that have begun. Forked is true while any child runs or waits to.
	Rewrites, Saves int64
	Forked          bool

	// Superseded is true while writes are held for SupersededHold.
	Superseded bool

	Keys, ExpiringKeys int64
	// Databases is one more than the highest database that has keys.
	Databases int32
	// DataMemory is UsedMemory without the buffers of clients and of replication.
	UsedMemory, DataMemory, PeakMemory int64
	// ReplicaBuffers is the backlog, with what waits for replicas beyond it.
	ReplicaBuffers int64
}

// Replica is a connected replica, as its primary sees it.
type Replica struct {
	Endpoint protocol.Endpoint
	Online   bool
	Lag      time.Duration
	// Offset is how far it has applied the stream. One that is paused or loading shows no lag, but stays behind here.
	Offset int64
}

// Info describes the server. It answers while the server loads its data.
func (c *Conn) Info(ctx context.Context) (Info, error) {
	text, err := c.text(ctx, "INFO", "clients", "replication", "persistence", "memory", "stats", "errorstats", "keyspace")
	return parseInfo(text), err
}

func parseInfo(text string) Info {
	f := parseFields(text, "\r\n", ":")
	info := Info{
		Loading:    f.flag("loading") || f.flag("async_loading"),
		Primary:    f["role"] == "master",
		Stream:     f["master_replid"],
		Offset:     f.number("master_repl_offset"),
		Upstream:   f.endpoint("master_host", "master_port"),
		LinkUp:     f["master_link_status"] == "up",
		Syncing:    f.flag("master_sync_in_progress"),
		Changes:    f.number("rdb_changes_since_last_save"),
		Skips:      f.number("unexpected_error_replies"),
		AOFEnabled: f.flag("aof_enabled"),
		AOFWhole: !f.flag("aof_rewrite_in_progress") && !f.flag("aof_rewrite_scheduled") &&
			f["aof_last_bgrewrite_status"] == "ok",
		Saving:     f.flag("rdb_bgsave_in_progress"),
		LastSave:   time.Unix(f.number("rdb_last_save_time"), 0),
		UsedMemory: f.number("used_memory") - f.number("mem_not_counted_for_evict"),
	}
	info.DataMemory = f.number("used_memory") - f.number("mem_clients_normal") - f.number("mem_total_replication_buffers") - f.number("mem_aof_buffer")
	info.ReplicaBuffers, info.PeakMemory = f.number("mem_total_replication_buffers"), f.number("used_memory_peak")
	info.RefusedWrites = parseFields(f["errorstat_READONLY"], ",", "=").number("count")
	info.Refusals = info.RefusedWrites + parseFields(f["errorstat_ERR"], ",", "=").number("count")
	info.Superseded = f.isSuperseded()
	info.Rewrites, info.Saves = f.number("aof_rewrites"), f.number("rdb_saves")
	info.Forked = info.Saving || f.flag("aof_rewrite_in_progress") || f.flag("aof_rewrite_scheduled")
	info.AOFWriteFailed, info.SaveFailed = f["aof_last_write_status"] == "err", f["rdb_last_bgsave_status"] == "err"
	switch {
	case info.AOFWriteFailed:
		info.DiskProblem = "the last write to the append-only file failed"
	case f["aof_last_bgrewrite_status"] == "err":
		info.DiskProblem = "the last rewrite of the append-only file failed"
	case info.SaveFailed:
		info.DiskProblem = "the last snapshot failed"
	}
	for i := range f.number("connected_slaves") {
		replica := parseFields(f["slave"+strconv.FormatInt(i, 10)], ",", "=")
		info.Replicas = append(info.Replicas, Replica{
			Endpoint: replica.endpoint("ip", "port"),
			Online:   replica["state"] == "online",
			Lag:      time.Duration(replica.number("lag")) * time.Second,
			Offset:   replica.number("offset"),
		})
	}
	for name, value := range f {
		if index, isDatabase := strings.CutPrefix(name, "db"); isDatabase {
			number, _ := strconv.ParseInt(index, 10, 32) // The server numbers them.
			counts := parseFields(value, ",", "=")
			info.Keys, info.ExpiringKeys = info.Keys+counts.number("keys"), info.ExpiringKeys+counts.number("expires")
			info.Databases = max(info.Databases, int32(number)+1)
		}
	}
	return info
}

// fields are the named values of a reply. One that is missing reads as zero.
type fields map[string]string

func parseFields(text, between, within string) fields {
	f := make(fields, strings.Count(text, between))
	for item := range strings.SplitSeq(text, between) {
		if name, value, ok := strings.Cut(item, within); ok {
			f[name] = value
		}
	}
	return f
}

func (f fields) flag(name string) bool { return f[name] == "1" }

func (f fields) number(name string) int64 {
	n, _ := strconv.ParseInt(f[name], 10, 64)
	return n
}

func (f fields) endpoint(host, port string) protocol.Endpoint {
	return protocol.Endpoint{Host: f[host], Port: int(f.number(port))}
}

// ParseVersion finds the version in the output of `valkey-server --version`.
func ParseVersion(output string) protocol.ServerVersion {
	return protocol.ServerVersion(parseFields(output, " ", "=")["v"])
}
