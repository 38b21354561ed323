package valkey

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// StartExport begins an atomic move of slots. Success means only that it has begun.
func (c *Conn) StartExport(ctx context.Context, set slots.Set, targetID string) error {
	return c.run(ctx, slices.Concat([]string{"CLUSTER", "MIGRATESLOTS", "SLOTSRANGE"}, rangeWords(set), []string{"NODE", targetID})...)
}

// ExportDone reports whether the latest atomic move has ended, and with what error.
func (c *Conn) ExportDone(ctx context.Context) (bool, error) {
	jobs, err := c.records(ctx, "CLUSTER", "GETSLOTMIGRATIONS")
	if err != nil {
		return true, err
	}
	for _, job := range jobs {
		if job["operation"] != "EXPORT" {
			continue
		}
		switch job["state"] {
		case "success":
			return true, nil
		case "failed", "cancelled":
			return true, &ReplyError{Text: job["message"]}
		}
		return false, nil
	}
	return true, errors.New("the server has no record of the move")
}

// CopyFunctions loads this server's function libraries into another. No move of slots carries them.
func (c *Conn) CopyFunctions(ctx context.Context, to *Conn) error {
	message, err := c.do(ctx, "FUNCTION", "DUMP")
	if err != nil {
		return err
	}
	dump, err := message.ToString()
	if err != nil {
		return err
	}
	return to.run(ctx, "FUNCTION", "RESTORE", dump, "REPLACE")
}

// CloseSlot clears the mark of a key-by-key move.
func (c *Conn) CloseSlot(ctx context.Context, slot int) error {
	return c.run(ctx, "CLUSTER", "SETSLOT", strconv.Itoa(slot), "STABLE")
}

// KeyMover moves slots key by key between two primaries.
type KeyMover struct {
	Source, Target     *Conn
	SourceID, TargetID string
	// TargetEndpoint is where the source server reaches the target.
	TargetEndpoint protocol.Endpoint
}

const (
	keysPerBatch   = "256"
	batchTimeoutMS = "10000"
)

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
	if err := setSlot(m.Target, "IMPORTING", m.SourceID); err != nil {
		return fmt.Errorf("opening slot %d on the target: %w", slot, err)
	}
	if err := setSlot(m.Source, "MIGRATING", m.TargetID); err != nil {
		return fmt.Errorf("opening slot %d: %w", slot, err)
	}
	if err := m.moveKeys(ctx, slot); err != nil {
		return fmt.Errorf("moving the keys of slot %d: %w", slot, err)
	}
	// The target first: until it claims the slot, the source must keep redirecting to it.
	if err := setSlot(m.Target, "NODE", m.TargetID); err != nil {
		return fmt.Errorf("closing slot %d on the target: %w", slot, err)
	}
	return setSlot(m.Source, "NODE", m.TargetID)
}

func (m KeyMover) moveKeys(ctx context.Context, slot int) error {
	login := m.Target.target
	for {
		keys, err := m.Source.list(ctx, "CLUSTER", "GETKEYSINSLOT", strconv.Itoa(slot), keysPerBatch)
		if err != nil || len(keys) == 0 {
			return err
		}
		// A key that is on both sides was written on the source after an earlier attempt, so the source's wins.
		if err := m.Source.run(ctx, append([]string{
			"MIGRATE", m.TargetEndpoint.Host, strconv.Itoa(m.TargetEndpoint.Port), "", "0", batchTimeoutMS,
			"REPLACE", "AUTH2", login.Username, login.Password, "KEYS",
		}, keys...)...); err != nil {
			return err
		}
	}
}
