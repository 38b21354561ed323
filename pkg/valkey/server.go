package valkey

import (
	"context"
	"maps"
	"slices"
	"strconv"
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

// DropClients disconnects every client but this one and the replicas.
func (c *Conn) DropClients(ctx context.Context) error {
	if err := c.run(ctx, "CLIENT", "KILL", "TYPE", "normal"); err != nil {
		return err
	}
	return c.run(ctx, "CLIENT", "KILL", "TYPE", "pubsub")
}

// Reconnect makes a replica introduce itself to its primary again. It resumes where it was.
func (c *Conn) Reconnect(ctx context.Context) error {
	return c.run(ctx, "CLIENT", "KILL", "TYPE", "master")
}

// Save starts a snapshot in the background.
func (c *Conn) Save(ctx context.Context) error { return c.run(ctx, "BGSAVE", "SCHEDULE") }
