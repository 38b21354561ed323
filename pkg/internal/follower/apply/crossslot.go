package apply

import (
	"errors"
	"slices"
	"strconv"

	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// A source without shards runs commands on keys of several slots, which a cluster refuses.

// acrossSlots does the same with commands on one slot each.
func (r routing) acrossSlots() error {
	c := r.Command
	switch name := c.Name(); name {
	case "DEL", "UNLINK":
		return r.split(name, c[1:], 1, nil)
	case "MSET", "MSETNX":
		return r.split("SET", c[1:], 2, nil)
	case "MSETEX":
		end := min(2+2*number(c, 1), len(c))
		// The source passes on only what has succeeded.
		options := slices.DeleteFunc(slices.Clone(c[end:]), func(word []byte) bool { return isOneOf(word, "NX", "XX") })
		return r.split("SET", c[2:end], 2, options)
	case "SMOVE":
		return r.transfer(c[2], c[1:2], command("SREM", c[1], c[3]), func() ([]valkey.Command, error) {
			return []valkey.Command{command("SADD", c[2], c[3])}, nil
		})
	case "RPOPLPUSH":
		return r.moveElement("R", "L")
	case "LMOVE":
		return r.moveElement(c.Word(3)[:1], c.Word(4)[:1])
	case "RENAME", "RENAMENX":
		return r.withCopies(2, 1, 2, command("UNLINK", c[1]))
	case "COPY":
		return r.withCopies(2, 1, 2, nil)
	case "SUNIONSTORE", "SINTERSTORE", "SDIFFSTORE", "PFMERGE":
		return r.withCopies(1, 2, len(c), nil)
	case "ZRANGESTORE", "GEOSEARCHSTORE":
		return r.withCopies(1, 2, 3, nil)
	case "ZUNIONSTORE", "ZINTERSTORE", "ZDIFFSTORE":
		return r.withCopies(1, 3, 3+number(c, 2), nil)
	case "BITOP":
		return r.withCopies(2, 3, len(c), nil)
	case "SORT", "GEORADIUS", "GEORADIUSBYMEMBER":
		for i := len(c) - 2; i > 1; i-- {
			if isOneOf(c[i], "STORE", "STOREDIST") {
				return r.withCopies(i+1, 1, 2, nil)
			}
		}
	case "PFCOUNT": // It only caches its result.
		return nil
	}
	return cannotHold("the source has run %s on keys of several hash slots, which a cluster cannot do", c.Name())
}

func number(c valkey.Command, i int) int {
	n, _ := strconv.Atoi(c.Word(i)) // The source has checked it.
	return n
}

func isOneOf(word []byte, keywords ...string) bool {
	return slices.Contains(keywords, valkey.Command{word}.Name())
}

// split runs a command for each group of words, which starts with a key.
func (r routing) split(name string, words [][]byte, groupSize int, options [][]byte) (err error) {
	parts := map[*node][]valkey.Command{}
	for group := range slices.Chunk(words, groupSize) {
		owner := r.writer.ownerOf(group[0])
		parts[owner] = append(parts[owner], append(command(name, group...), options...))
	}
	for owner, commands := range parts {
		err = errors.Join(err, r.send(owner, commands...))
	}
	return err
}

func (w *Writer) ownerOf(key []byte) *node { return w.owners[slots.OfKey(key)] }

func (r routing) moveElement(fromEnd, toEnd string) error {
	from, to := r.Command[1], r.Command[2]
	return r.transfer(to, [][]byte{from}, command(fromEnd+"POP", from), func() ([]valkey.Command, error) {
		element, err := r.writer.ownerOf(from).session.ListEnd(r.Database, from, fromEnd == "R")
		if errors.Is(err, valkey.ErrNoElement) {
			err = errInputGone
		}
		return []valkey.Command{command(toEnd+"PUSH", to, element)}, err
	})
}

// withCopies runs the command where its result goes, on copies of the keys that it reads. Those are the words from first
// to before end. The copies last only within the transaction.
func (r routing) withCopies(result, first, end int, afterwards valkey.Command) error {
	slot := slots.OfKey(r.Command[result])
	return r.transfer(r.Command[result], r.Command[first:end], afterwards, func() ([]valkey.Command, error) {
		var before, after []valkey.Command
		local := slices.Clone(r.Command)
		for i := first; i < end; i++ {
			if slots.OfKey(local[i]) == slot {
				continue
			}
			payload, expireAt, err := r.writer.ownerOf(local[i]).session.Dump(r.Database, local[i])
			if err != nil {
				return nil, err
			}
			if local[i] = []byte(ownKey(slot, strconv.Itoa(i))); payload != nil {
				before, after = append(before, valkey.RestoreCommand(local[i], expireAt, payload)), append(after, command("UNLINK", local[i]))
			}
		}
		return slices.Concat(before, []valkey.Command{local}, after), nil
	})
}

var errInputGone = &upstream.GapError{Why: "a shard of the instance has lost a write whose input another shard has changed since"}

// transfer writes to one key what it derives from others, and afterwards may change the first of those. The inputs must
// be as they were just before the write. So the result reaches its replicas before their shards get any further.
func (r routing) transfer(result []byte, inputs [][]byte, afterwards valkey.Command, derive func() ([]valkey.Command, error)) error {
	w := r.writer
	to, from := w.ownerOf(result), w.ownerOf(inputs[0])
	if r.isLackedBy(to) {
		isLocal := true
		for _, input := range inputs {
			owner := w.ownerOf(input)
			if isLocal = isLocal && owner == to; !r.isLackedBy(owner) {
				return errInputGone
			} else if owner.batch.Size() == 0 {
				continue
			}
			if err := owner.commit(); err != nil {
				return owner.explain(err)
			}
		}
		commands, err := derive()
		if err != nil {
			return err
		}
		if afterwards != nil && from == to {
			commands = append(commands, afterwards)
		}
		if err := r.send(to, commands...); err != nil || isLocal {
			return err
		}
		if err := to.commit(); err != nil {
			return to.explain(err)
		}
		// A replica that is behind only makes a full copy more likely.
		if err := w.awaitReplicas(to); err != nil && !errors.Is(err, errReplicasBehind) {
			return to.explain(err)
		}
	}
	if afterwards == nil {
		return nil
	}
	return r.send(from, afterwards)
}
