package valkey

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"valkeeper.dev/valkeeper/pkg/slots"
)

// NeedsKeyByKey reports whether StartExport failed because a module rules out atomic moves.
func NeedsKeyByKey(err error) bool { return errors.Is(err, errNeedsKeyByKey) }

// StartExport begins an atomic move of slots. Success means only that it has begun.
func (c *Conn) StartExport(ctx context.Context, set slots.Set, targetID string) error {
	return c.run(ctx, slices.Concat([]string{"CLUSTER", "MIGRATESLOTS", "SLOTSRANGE"}, rangeWords(set), []string{"NODE", targetID})...)
}

// ExportDone reports whether the latest atomic move has ended, and with what error. If the server cannot be asked, the
// move has not ended.
func (c *Conn) ExportDone(ctx context.Context) (bool, error) {
	jobs, err := c.records(ctx, "CLUSTER", "GETSLOTMIGRATIONS")
	if err != nil {
		_, refused := errors.AsType[*ReplyError](err)
		return refused, err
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

// databases returns the numbers of those that hold keys. From Valkey 9 a slot can have keys in each.
func (c *Conn) databases(ctx context.Context) ([]string, error) {
	text, err := c.text(ctx, "INFO", "keyspace")
	var numbers []string
	for name := range parseFields(text, "\r\n", ":") {
		if number, isDatabase := strings.CutPrefix(name, "db"); isDatabase {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}

// inDatabase runs commands in a database, and leaves the connection in the first.
func (c *Conn) inDatabase(ctx context.Context, database string, commands ...[]string) []reply {
	replies := c.pipeline(ctx, slices.Concat([][]string{{"SELECT", database}}, commands, [][]string{{"SELECT", "0"}})...)
	if err := replies[0].err; err != nil {
		return failAll(commands, err)
	}
	return replies[1 : len(replies)-1]
}

// CountKeys returns how many keys each of the slots has, in all databases.
func (c *Conn) CountKeys(ctx context.Context, set slots.Set) ([]int64, error) {
	var commands [][]string
	for _, r := range set {
		for slot := r.First; slot <= r.Last; slot++ {
			commands = append(commands, []string{"CLUSTER", "COUNTKEYSINSLOT", strconv.Itoa(slot)})
		}
	}
	databases, err := c.databases(ctx)
	counts := make([]int64, len(commands))
	for _, database := range databases {
		for i, result := range c.inDatabase(ctx, database, commands...) {
			if result.err != nil {
				return nil, result.err
			}
			count, _ := result.message.AsInt64() // The server counts in integers.
			counts[i] += count
		}
	}
	return counts, err
}
