package apply

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
	"valkeeper.dev/valkeeper/pkg/internal/rdb"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	// windowKeys are sent before their replies are awaited, and so many windows may be on their way.
	windowKeys, openWindows = 500, 8
	// replicaStride is how far a load may run ahead of the replicas, whose backlog costs the primary memory.
	replicaStride = 8 << 20
)

// Load writes the snapshots that StartOver was told of, and then marks the copy as whole. It tells how many more keys have
// arrived as it goes, and returns what it had to leave out.
func (w *Writer) Load(snapshots []upstream.Snapshot, arrived func(keys int)) (leftOut string, err error) {
	pipelines := map[*node]*pipeline{}
	for _, n := range w.nodes {
		pipelines[n] = startPipeline(n, func() int { return w.replicasOf(n) }, arrived)
	}
	left := map[string]bool{}
	load := func(entry rdb.Entry, payload []byte) (err error) {
		if entry.Dropped != "" {
			left[entry.Dropped] = true
		}
		switch entry.Kind {
		case rdb.Key:
			return pipelines[w.ownerOf(entry.Key)].restore(entry, payload)
		case rdb.ModuleAux:
			left[fmt.Sprintf("what the module type %s keeps apart from keys, such as index definitions", entry.Module)] = true
		case rdb.Function:
			for _, p := range pipelines {
				err = cmp.Or(err, p.send(loadFunction(entry.Code), sent{isFunction: true}))
			}
		}
		return err
	}
	for _, snapshot := range snapshots {
		if err == nil {
			err = w.walk(snapshot, load)
		}
	}
	if err != nil {
		w.Close()
	}
	for _, p := range pipelines {
		err = cmp.Or(err, p.finish())
	}
	if err == nil {
		if err = w.amend(func(mark *bookmark) { mark.Whole = true }); errors.Is(err, errReplicasBehind) {
			err = nil
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(left)), "; "), err
}

// pipeline sends commands to one primary, while another goroutine reads the replies.
type pipeline struct {
	node     *node
	replicas func() int
	database int
	// unconfirmed is how many bytes were sent since the replicas were last waited for.
	unconfirmed int
	window      []sent
	windows     chan []sent
	// stopped is closed when no more replies are read, and err then says why.
	stopped chan struct{}
	err     error
}

// sent is what an error must say of a command.
type sent struct {
	isKey, isFunction bool
	key, module       string
}

func startPipeline(n *node, replicas func() int, arrived func(keys int)) *pipeline {
	p := &pipeline{node: n, replicas: replicas, windows: make(chan []sent, openWindows), stopped: make(chan struct{})}
	go func() {
		defer close(p.stopped)
		for window := range p.windows {
			keys := 0
			for _, one := range window {
				if p.err = n.explain(one.explain(n.session.Receive())); p.err != nil {
					n.session.Close() // The sender may be waiting for the server to read.
					return
				} else if one.isKey {
					keys++
				}
			}
			arrived(keys)
		}
	}()
	return p
}

func (s sent) explain(err error) error {
	switch refusal, refused := errors.AsType[*valkey.ReplyError](err); {
	case !refused || !refusal.IsAboutArguments():
		return err
	case s.module != "":
		return cannotHold("the key %q is of the module type %s, which the instance cannot load (%v): add a module that can to spec.modules, or delete such keys in the source", s.key, s.module, err)
	case s.isKey:
		return cannotHold("the key %q cannot be loaded: %v", s.key, err)
	case s.isFunction:
		return cannotHold("a library of functions cannot be loaded: %v", err)
	}
	return err
}

func (p *pipeline) restore(entry rdb.Entry, payload []byte) error {
	const longestName = 200
	if err := p.use(entry.DB); err != nil {
		return err
	}
	name := string(entry.Key[:min(len(entry.Key), longestName)])
	err := p.send(valkey.RestoreCommand(entry.Key, entry.ExpireAt, payload), sent{isKey: true, key: name, module: entry.Module})
	if p.unconfirmed += len(entry.Key) + len(payload); err != nil || p.unconfirmed < replicaStride {
		return err
	}
	p.unconfirmed = 0
	return cmp.Or(p.send(valkey.WaitCommand(p.replicas(), replicaWait), sent{}), p.flush())
}

func (p *pipeline) use(database int) error {
	if database == p.database {
		return nil
	}
	p.database = database
	return p.send(valkey.NewCommand("SELECT", strconv.Itoa(database)), sent{})
}

func (p *pipeline) send(command valkey.Command, what sent) error {
	p.node.session.Send(command)
	if p.window = append(p.window, what); len(p.window) < windowKeys {
		return nil
	}
	return p.flush()
}

// flush leaves it to the reader to report a broken connection, since a reply may say why it broke.
func (p *pipeline) flush() error {
	if p.node.session.Flush() != nil {
		p.node.session.Close()
	}
	select {
	case p.windows <- p.window:
		p.window = make([]sent, 0, windowKeys)
		return nil
	case <-p.stopped:
		return p.err
	}
}

func (p *pipeline) finish() error {
	err := cmp.Or(p.use(0), p.flush())
	close(p.windows)
	<-p.stopped
	return cmp.Or(p.err, err)
}
