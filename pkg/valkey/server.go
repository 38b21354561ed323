package valkey

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Options reads configuration options as the server spells them. Those it does not know are left out.
func (c *Conn) Options(ctx context.Context, names ...string) (map[string]string, error) {
	return c.record(ctx, append([]string{"CONFIG", "GET"}, names...)...)
}

// SetOptions changes configuration options, all or none.
func (c *Conn) SetOptions(ctx context.Context, options map[string]string) error {
	args := []string{"CONFIG", "SET"}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		args = append(args, name, options[name])
	}
	return c.run(ctx, args...)
}

// Follow makes the server a replica. It keeps its data until the other has sent its own.
func (c *Conn) Follow(ctx context.Context, primary protocol.Endpoint) error {
	return c.run(ctx, "REPLICAOF", primary.Host, strconv.Itoa(primary.Port))
}

// Lead makes the server a primary.
func (c *Conn) Lead(ctx context.Context) error { return c.run(ctx, "REPLICAOF", "NO", "ONE") }

// PauseWrites holds clients' writes for at most the given time.
func (c *Conn) PauseWrites(ctx context.Context, limit time.Duration) error {
	return c.run(ctx, "CLIENT", "PAUSE", strconv.FormatInt(limit.Milliseconds(), 10), "WRITE")
}

// ResumeWrites ends PauseWrites.
func (c *Conn) ResumeWrites(ctx context.Context) error { return c.run(ctx, "CLIENT", "UNPAUSE") }

// DropBookmark deletes BookmarkLibrary, if the server has it.
func (c *Conn) DropBookmark(ctx context.Context) error {
	if err := c.run(ctx, "FUNCTION", "DELETE", BookmarkLibrary); !errors.Is(err, errNoLibrary) {
		return err
	}
	return nil
}

// DropClients disconnects every client but this one and the replicas.
func (c *Conn) DropClients(ctx context.Context) error {
	if err := c.run(ctx, "CLIENT", "KILL", "TYPE", "normal"); err != nil {
		return err
	}
	return c.run(ctx, "CLIENT", "KILL", "TYPE", "pubsub")
}

// DropOldClients disconnects the clients that have been connected for at least so long, but for subscribers.
func (c *Conn) DropOldClients(ctx context.Context, age time.Duration) error {
	return c.run(ctx, "CLIENT", "KILL", "TYPE", "normal", "MAXAGE", strconv.Itoa(max(int(age.Seconds()), 1)))
}

// DropOldReaders disconnects those of them that have sent READONLY.
func (c *Conn) DropOldReaders(ctx context.Context, age time.Duration) error {
	list, err := c.text(ctx, "CLIENT", "LIST", "TYPE", "normal")
	var kills [][]string
	for line := range strings.Lines(list) {
		if client := parseFields(line, " ", "="); strings.Contains(client["flags"], "r") && client.number("age") >= int64(age.Seconds()) {
			kills = append(kills, []string{"CLIENT", "KILL", "ID", client["id"]})
		}
	}
	for some := range slices.Chunk(kills, 500) {
		for _, result := range c.pipeline(ctx, some...) {
			err = cmp.Or(err, result.err)
		}
	}
	return err
}

// DropClientsOfPort disconnects everyone who came in through a port, replicas included. Closing the port does not.
func (c *Conn) DropClientsOfPort(ctx context.Context, port int) error {
	list, err := c.text(ctx, "CLIENT", "LIST")
	addresses := map[string]bool{}
	for line := range strings.Lines(list) {
		if local := parseFields(line, " ", "=")["laddr"]; strings.HasSuffix(local, ":"+strconv.Itoa(port)) {
			addresses[local] = true
		}
	}
	for address := range addresses {
		err = cmp.Or(err, c.run(ctx, "CLIENT", "KILL", "LADDR", address))
	}
	return err
}

// Reconnect makes a replica introduce itself to its primary again. It resumes where it was.
func (c *Conn) Reconnect(ctx context.Context) error {
	return c.run(ctx, "CLIENT", "KILL", "TYPE", "master")
}

// Save starts a snapshot in the background.
func (c *Conn) Save(ctx context.Context) error { return c.run(ctx, "BGSAVE", "SCHEDULE") }

// RewriteAOF starts or schedules a rewrite of the append-only file.
func (c *Conn) RewriteAOF(ctx context.Context) error { return c.run(ctx, "BGREWRITEAOF") }

// KillScript ends the script or function that keeps the server busy. It fails with ErrBusy if that has written already.
func (c *Conn) KillScript(ctx context.Context) error {
	if err := c.run(ctx, "SCRIPT", "KILL"); !errors.Is(err, ErrBusy) {
		return err
	}
	return c.run(ctx, "FUNCTION", "KILL")
}

// SlowestCommand returns the name of the slowest recent command that the slow log has for a time since the given one, if it
// took at least the given length. It leaves the arguments out, since they are data.
func (c *Conn) SlowestCommand(ctx context.Context, since time.Time, atLeast time.Duration) (string, error) {
	const timeField, microsecondsField, argumentsField = 1, 2, 3
	message, err := c.do(ctx, "SLOWLOG", "GET", "16")
	if err != nil {
		return "", err
	}
	entries, err := message.ToArray()
	name, longest := "", atLeast.Microseconds()
	for _, entry := range entries {
		// What is malformed reads as zero, and is passed over.
		parts, _ := entry.ToArray()
		if len(parts) <= argumentsField {
			continue
		}
		at, _ := parts[timeField].AsInt64()
		took, _ := parts[microsecondsField].AsInt64()
		words, _ := parts[argumentsField].AsStrSlice()
		if at >= since.Unix() && took >= longest && len(words) > 0 {
			name, longest = strings.ToUpper(words[0]), took
		}
	}
	return name, err
}

// RequestAcks has the replicas report their offsets now. The request itself moves the offset on.
func (c *Conn) RequestAcks(ctx context.Context) error {
	const moreReplicasThanAny, milliseconds = "1000", "1"
	return c.run(ctx, "WAIT", moreReplicasThanAny, milliseconds)
}

// DropHungClients disconnects the clients that have sent commands which the server has left unread for two seconds, and
// returns their number. Valkey 9 does that to a long pipeline after a pause, until the client sends more.
func (c *Conn) DropHungClients(ctx context.Context) (int, error) {
	list, err := c.text(ctx, "CLIENT", "LIST", "TYPE", "normal", "IDLE", "2")
	dropped := 0
	for line := range strings.Lines(list) {
		client := parseFields(line, " ", "=")
		if blocked := strings.Contains(client["flags"], "b"); !blocked && client.number("qbuf") > 0 && client.number("argv-mem") > 0 {
			dropped++
			err = errors.Join(err, c.run(ctx, "CLIENT", "KILL", "ID", client["id"]))
		}
	}
	return dropped, err
}
