package member

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// A primary leaves word of its term, and of who has missed its writes, with agents outside its shard: its witnesses. Should
// its node be lost, they are the only ones left to tell a member that was cut off meanwhile.

// witnessTime is how long a cluster's replica that was cut off takes to reach its witnesses again, with room to spare.
const witnessTime = 3 * time.Second

// witnesses returns the Sentinels or, in a cluster with storage, the members of the next two shards. Group is the name
// under which they know this shard.
func (a *agent) witnesses(bundle *protocol.Bundle) (witnesses []protocol.Member, group string) {
	if bundle.Authority == protocol.BySentinel {
		return bundle.Sentinels, bundle.Groups[0].Name
	}
	self, listed := bundle.Member(a.Name)
	if bundle.Authority != protocol.ByCluster || !bundle.Persistent || !listed {
		return nil, ""
	}
	shards := 0
	for _, member := range bundle.Members {
		shards = max(shards, member.Shard+1)
	}
	for step := 1; step <= 2 && step < shards; step++ {
		witnesses = append(witnesses, bundle.Shard((self.Shard+step)%shards)...)
	}
	return witnesses, strconv.Itoa(self.Shard)
}

// keepRegistered keeps the witnesses informed while the member is the primary.
func (a *agent) keepRegistered(ctx context.Context) {
	var registered protocol.Writer
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.register:
		case <-time.After(heartbeatInterval(a.bundles.Current())):
		}
		bundle, s := a.bundles.Current(), a.read()
		if !s.primary() {
			continue
		}
		writer := protocol.Writer{Primary: a.Name, Term: s.copy.Term, Offset: s.info.Offset, Missed: s.copy.Missed}
		busy := bundle.Authority == protocol.BySentinel && s.seemsDead(bundle) && !s.missedLook
		// It is repeated while anyone is behind, for a witness that has restarted.
		if busy || writer.Term != registered.Term || len(writer.Missed)+len(registered.Missed) > 0 {
			if a.tellWitnesses(ctx, bundle, writer, busy) == nil || len(writer.Missed) > 0 {
				registered = writer
			}
		}
	}
}

func (a *agent) tellWitnesses(ctx context.Context, bundle *protocol.Bundle, writer protocol.Writer, busy bool) error {
	ctx, cancel := context.WithTimeout(ctx, restingTick)
	defer cancel()
	witnesses, group := a.witnesses(bundle)
	order := protocol.Order{Register: &protocol.Register{Group: group, Writer: writer, Busy: busy}}
	errs := make([]error, len(witnesses))
	var telling sync.WaitGroup
	for i, witness := range witnesses {
		telling.Go(func() {
			err := a.peers.Link(witness, bundle.Keys).Order(ctx, order)
			// An older agent refuses the order, and always will.
			if _, refused := errors.AsType[*protocol.RefusalError](err); !refused {
				errs[i] = err
			}
		})
	}
	telling.Wait()
	return errors.Join(errs...)
}

// witness remembers the word of another shard's primary.
func (s *state) witness(order protocol.Register) {
	at := slices.IndexFunc(s.witnessed, func(view protocol.GroupView) bool { return view.Name == order.Group })
	if at < 0 {
		s.witnessed = slices.Concat(s.witnessed, []protocol.GroupView{{Name: order.Group, Writer: order.Writer}})
	} else if order.Writer.Compare(s.witnessed[at].Writer) > 0 {
		s.witnessed = slices.Clone(s.witnessed)
		s.witnessed[at].Writer = order.Writer
	}
}

// noticeIsolation takes in that a cluster's replica hears neither its primary nor most of the voters.
func (s *state) noticeIsolation() {
	if s.cluster == nil || s.info.Primary {
		return
	}
	var heard, unheard int
	for _, peer := range s.cluster.Peers {
		switch {
		case len(peer.Slots) == 0:
		case peer.Failing:
			unheard++
		default:
			heard++
		}
	}
	if upstream, _ := s.cluster.Peer(s.cluster.Self.PrimaryID); upstream.Failing && unheard >= heard {
		s.isolatedAt = time.Now()
	}
}

// awaitsWitnesses reports whether the member was cut off until a moment ago. Its server would stand for election before
// the agent had heard what it missed.
func (s state) awaitsWitnesses(bundle *protocol.Bundle) bool {
	return bundle.Persistent && time.Since(s.isolatedAt) < witnessTime
}
