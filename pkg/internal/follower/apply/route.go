package apply

import (
	"errors"
	"slices"
	"strings"

	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// Apply adds a chunk of one of the source's streams to the batches of the primaries that lack it.
func (w *Writer) Apply(stream int, chunk upstream.Chunk) error {
	for _, n := range w.nodes {
		n.mark.Streams[stream].Stream, n.mark.Streams[stream].RunID = chunk.To.Stream, chunk.To.RunID
	}
	for _, write := range chunk.Writes {
		if err := (routing{w, stream, chunk.To.Slots, write}).route(); err != nil {
			return err
		}
	}
	for _, n := range w.nodes {
		if at := &n.mark.Streams[stream]; chunk.To.Offset > at.Offset {
			*at = progress{chunk.To, max(at.Done, chunk.To.Offset)}
		}
	}
	return nil
}

// routing is one write on its way.
type routing struct {
	writer *Writer
	stream int
	// origin are the slots of the source's shard.
	origin slots.Set
	upstream.Write
}

func (r routing) isLackedBy(n *node) bool { return n.mark.Streams[r.stream].Done < r.End }

func (r routing) isFromShard() bool { return len(r.origin) > 1 || r.origin[0] != slots.All()[0] }

// send gives a primary its whole part of the write.
func (r routing) send(n *node, commands ...valkey.Command) error {
	if !r.isLackedBy(n) {
		return nil
	}
	isAlone := r.writer.isCluster && slices.ContainsFunc(commands, func(c valkey.Command) bool { return !valkey.IsScriptable(c) && c.Name() != "FUNCTION" })
	if isAlone && n.batch.Size() > 0 {
		if err := n.commit(); err != nil {
			return n.explain(err)
		}
	}
	for _, command := range commands {
		n.batch.Add(r.Database, command)
	}
	if n.mark.Streams[r.stream].Done = r.End; isAlone {
		return n.explain(n.commit())
	}
	return nil
}

func (r routing) broadcast() (err error) {
	for _, n := range r.writer.nodes {
		err = errors.Join(err, r.send(n, r.Command))
	}
	return err
}

func (r routing) route() (err error) {
	w := r.writer
	if !slices.ContainsFunc(w.nodes, r.isLackedBy) {
		return nil
	}
	if r.Command, err = translate(r.Command, w.packing()); err != nil {
		return err
	}
	switch name := r.Command.Name(); {
	case name == "FUNCTION":
		r.Database = 0
		return r.broadcast()
	case name == "PUBLISH": // A cluster passes it on to its other nodes.
		r.Database = 0
		return r.send(w.nodes[0], r.Command)
	case name == "FLUSHDB" && r.Database >= w.limits.Databases:
		return nil
	case (name == "FLUSHALL" || name == "FLUSHDB") && r.isFromShard():
		return r.flushOrigin()
	case name == "FLUSHALL":
		r.Database = 0
	}
	if err := w.checkDatabase(r.Database); err != nil {
		return err
	}
	keys, err := w.keysOf(r.Command)
	if err != nil {
		return err
	} else if len(keys) == 0 {
		return r.broadcast()
	}
	return r.routeByKeys(keys)
}

func (r routing) routeByKeys(keys [][]byte) error {
	w, slot := r.writer, slots.OfKey(keys[0])
	switch {
	case !r.origin.Contains(slot) && upstream.IsDeletion(r.Command):
		return nil // The source clears away what a move has left in a shard that does not own it.
	case !r.origin.Contains(slot):
		return upstream.ErrResharded
	case w.isCluster && slices.ContainsFunc(keys[1:], func(key []byte) bool { return slots.OfKey(key) != slot }):
		return r.acrossSlots()
	}
	return r.send(w.owners[slot], r.Command)
}

// keysOf returns all keys that a command names, or only the first if the instance is no cluster.
func (w *Writer) keysOf(command valkey.Command) ([][]byte, error) {
	name := command.Name()
	places, err := w.placesOf(name)
	if err == nil && places.HasSubcommands {
		name += "|" + command.Word(1)
		places, err = w.placesOf(name)
	}
	switch first := w.nodes[0]; {
	case errors.Is(err, valkey.ErrUnknownCommand):
		return nil, cannotHold("the source has run %s, which Valkey %s does not have", strings.ReplaceAll(name, "|", " "), first.Version)
	case err != nil:
		return nil, first.explain(err)
	case places.Movable && (w.isCluster || places.First == 0):
		keys, err := first.session.KeysOf(command)
		if refusal, refused := errors.AsType[*valkey.ReplyError](err); refused && !refusal.IsPassing() {
			return nil, cannotHold("the source has run %s in a form that Valkey %s does not take: %v", name, first.Version, refusal)
		}
		return keys, first.explain(err)
	case places.First == 0 || places.First >= len(command):
		return nil, nil
	case places.Last == places.First || !w.isCluster:
		return command[places.First : places.First+1], nil
	case places.Last < 0:
		places.Last += len(command)
	}
	var keys [][]byte
	for i := places.First; i <= min(places.Last, len(command)-1); i += places.Step {
		keys = append(keys, command[i])
	}
	return keys, nil
}

func (w *Writer) placesOf(name string) (valkey.KeyPlaces, error) {
	places, known := w.places[name]
	if known {
		return places, nil
	}
	places, err := w.nodes[0].session.KeyPlaces(name)
	if err == nil {
		w.places[name] = places
	}
	return places, err
}

// flushOrigin deletes only the keys of the shard that was flushed. Until its last commit it may be repeated.
func (r routing) flushOrigin() error {
	return r.writer.each(func(n *node) error {
		if !r.isLackedBy(n) {
			return nil
		}
		err := n.commit()
		if err != nil {
			return err
		}
		server, err := n.session.Node()
		for database := range server.Keys {
			if err == nil && (database == r.Database || r.Command.Name() == "FLUSHALL") {
				err = n.unlinkSlots(database, r.origin)
			}
		}
		n.mark.Streams[r.stream].Done = r.End
		return err
	})
}

func (n *node) unlinkSlots(database int, doomed slots.Set) error {
	for cursor := "0"; ; {
		next, keys, err := n.session.Scan(database, cursor)
		if err != nil {
			return err
		}
		for _, key := range keys {
			if doomed.Contains(slots.OfKey(key)) {
				n.batch.Add(database, command("UNLINK", key))
			}
		}
		if err := n.commit(); err != nil || next == "0" {
			return err
		}
		cursor = next
	}
}

func command(name string, arguments ...[]byte) valkey.Command {
	return append(valkey.Command{[]byte(name)}, arguments...)
}
