package valkey

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// KeyMover moves slots key by key between two primaries.
type KeyMover struct {
	Source, Target     *Conn
	SourceID, TargetID string
	// TargetEndpoint is where the source server reaches the target.
	TargetEndpoint protocol.Endpoint
	// Limit is the largest key that the target can take, or zero to try any.
	Limit KeyLimit
	// Turn, if set, is shared by movers that work side by side, so that clients are served between their batches.
	Turn sync.Locker
}

// A MIGRATE blocks both servers.
const (
	keysPerBatch  = "128"
	bytesPerBatch = 512 << 10
	// A batch has batchTimeout, and a second more for each slowestBytes.
	batchTimeout = 10 * time.Second
	slowestBytes = 4 << 20
	// keysPerCheck bounds the search for a key that is too big, before a slot is opened.
	keysPerCheck = "2000"
)

// KeyLimit is a size in bytes, and the option that sets it.
type KeyLimit struct {
	Bytes  int64
	Option string
}

// KeyTooBigError is for a key that no MIGRATE can carry.
type KeyTooBigError struct {
	Key, Database string
	Bytes         int64
	Limit         KeyLimit
}

func (e *KeyTooBigError) Error() string {
	return fmt.Sprintf("the key %.200q in database %s takes %d bytes and is too big to move, since %s is %d: split or delete it, or raise that option",
		e.Key, e.Database, e.Bytes, e.Limit.Option, e.Limit.Bytes)
}

// KeyLimit returns the largest value that a server with these options takes in one command.
func (c *Conn) KeyLimit(ctx context.Context) (KeyLimit, error) {
	names := []string{"proto-max-bulk-len", "client-query-buffer-limit", "maxmemory-clients"}
	options, err := c.Options(ctx, names...)
	var limit KeyLimit
	for _, name := range names {
		if bytes := fields(options).number(name); bytes > 0 && (limit.Bytes == 0 || bytes < limit.Bytes) {
			limit = KeyLimit{bytes, name}
		}
	}
	return limit, err
}

// WithOwnConnections returns a mover that can work beside this one. The caller must close it.
func (m KeyMover) WithOwnConnections() KeyMover {
	m.Source, m.Target = Connect(m.Source.target), Connect(m.Target.target)
	return m
}

// Close ends both connections.
func (m KeyMover) Close() {
	m.Source.Close()
	m.Target.Close()
}

// Move moves one slot. It also finishes a move of that slot that was cut short at any point.
func (m KeyMover) Move(ctx context.Context, slot int) error {
	setSlot := func(conn *Conn, state, id string) error {
		return conn.run(ctx, "CLUSTER", "SETSLOT", strconv.Itoa(slot), state, id)
	}
	// A slot that stays open fails commands on several keys, so one that cannot be finished is better not begun.
	if m.Limit.Bytes != 0 {
		err := m.eachDatabase(ctx, func(database string) error {
			_, err := m.sizedKeys(ctx, database, slot, keysPerCheck)
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := setSlot(m.Target, "IMPORTING", m.SourceID); err != nil {
		return fmt.Errorf("opening slot %d on the target: %w", slot, err)
	}
	if err := setSlot(m.Source, "MIGRATING", m.TargetID); err != nil {
		return fmt.Errorf("opening slot %d: %w", slot, err)
	}
	// From here on new keys go to the target, so no other database comes to hold any.
	if err := m.eachDatabase(ctx, func(database string) error { return m.moveKeys(ctx, database, slot) }); err != nil {
		return fmt.Errorf("moving the keys of slot %d: %w", slot, err)
	}
	// The target first: until it claims the slot, the source must keep redirecting to it.
	if err := setSlot(m.Target, "NODE", m.TargetID); err != nil {
		return fmt.Errorf("closing slot %d on the target: %w", slot, err)
	}
	return setSlot(m.Source, "NODE", m.TargetID)
}

func (m KeyMover) eachDatabase(ctx context.Context, do func(database string) error) error {
	databases, err := m.Source.databases(ctx)
	for i := 0; err == nil && i < len(databases); i++ {
		err = do(databases[i])
	}
	return err
}

func (m KeyMover) moveKeys(ctx context.Context, database string, slot int) error {
	for {
		keys, err := m.sizedKeys(ctx, database, slot, keysPerBatch)
		if err != nil || len(keys) == 0 {
			return err
		}
		for len(keys) > 0 {
			batch, bytes := nextBatch(keys)
			if err := m.migrate(ctx, database, batch, bytes); err != nil {
				return err
			}
			keys = keys[len(batch):]
		}
	}
}

type sizedKey struct {
	name  string
	bytes int64
}

// sizedKeys returns some keys of a slot with the memory that each takes, which as a rule is more than its dump does.
func (m KeyMover) sizedKeys(ctx context.Context, database string, slot int, count string) ([]sizedKey, error) {
	listed := m.Source.inDatabase(ctx, database, []string{"CLUSTER", "GETKEYSINSLOT", strconv.Itoa(slot), count})[0]
	if listed.err != nil {
		return nil, listed.err
	}
	names, err := listed.message.AsStrSlice()
	if err != nil || len(names) == 0 {
		return nil, err
	}
	commands := make([][]string, len(names))
	for i, name := range names {
		commands[i] = []string{"MEMORY", "USAGE", name}
	}
	keys := make([]sizedKey, len(names))
	for i, result := range m.Source.inDatabase(ctx, database, commands...) {
		bytes, _ := result.message.AsInt64() // A key that has gone since takes none.
		if m.Limit.Bytes != 0 && bytes > m.Limit.Bytes {
			return nil, &KeyTooBigError{names[i], database, bytes, m.Limit}
		}
		keys[i] = sizedKey{names[i], bytes}
	}
	return keys, nil
}

// nextBatch returns the first keys that fit in a batch, and at least one.
func nextBatch(keys []sizedKey) (names []string, bytes int64) {
	for _, key := range keys {
		if len(names) > 0 && bytes+key.bytes > bytesPerBatch {
			break
		}
		names, bytes = append(names, key.name), bytes+key.bytes
	}
	return names, bytes
}

func (m KeyMover) migrate(ctx context.Context, database string, keys []string, bytes int64) error {
	if m.Turn != nil {
		m.Turn.Lock()
		defer m.Turn.Unlock()
	}
	// It is better to wait here for a target that is busy or gone, than to have the source wait.
	if err := m.Target.run(ctx, "PING"); err != nil {
		return err
	}
	login, timeout := m.Target.target, batchTimeout+time.Duration(bytes/slowestBytes)*time.Second
	// A key that is on both sides was written on the source after an earlier attempt, so the source's wins.
	return m.Source.inDatabase(ctx, database, slices.Concat([]string{
		"MIGRATE", m.TargetEndpoint.Host, strconv.Itoa(m.TargetEndpoint.Port), "", database, strconv.FormatInt(timeout.Milliseconds(), 10),
		"REPLACE", "AUTH2", login.Username, login.Password, "KEYS",
	}, keys))[0].err
}
