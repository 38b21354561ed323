package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	// linkSilence is a server's own repl-timeout. A link that stalls while the source is in reach is given up much sooner.
	linkSilence = time.Minute
	stallLimit  = time.Second
	// shunning is how long a replica that has failed the follower is passed over.
	shunning = 30 * time.Second
)

// link is a connection that carries a replication stream.
type link struct {
	*valkey.Session
	server Server
}

var (
	errStalled      = errors.New("the source's writes have stopped arriving")
	errBetterServer = errors.New("changing to one of the source's replicas")
	errOtherHistory = &GapError{Why: "the source's primary lacks writes that were received before"}
	errBacklog      = &GapError{Why: "the source's backlog no longer has the writes that were missed; a larger repl-backlog-size there lasts longer"}
	errNotYet       = errors.New("the server has not come as far as the follower")
)

// receive keeps a link until the context ends.
func (f *Feed) receive(ctx context.Context, current *link) {
	shunned := map[string]time.Time{}
	isShunned := func(s Server) bool { return !s.IsPrimary && time.Since(shunned[s.RunID]) < shunning }
	for failures := 0; current != nil || ctx.Err() == nil; current = nil {
		var err error
		if current == nil {
			current, err = f.connect(ctx, isShunned, func(s Server) { shunned[s.RunID] = time.Now() })
		}
		if began := time.Now(); err == nil {
			f.update(func(s *feedState) { s.err = nil })
			if err = f.carry(ctx, current, isShunned); errors.Is(err, errStalled) {
				shunned[current.server.RunID] = time.Now()
			}
			if time.Since(began) > stallLimit {
				failures = 0
			}
			if _, isGap := errors.AsType[*GapError](err); isGap {
				err = errConnecting // Only connect, which asks every server, finds that there is no way on.
			}
		}
		f.update(func(s *feedState) { s.err = err })
		Sleep(ctx, min(time.Duration(failures)*surveyGap, 2*surveyInterval))
		failures++
	}
}

// connect continues the stream from the first server that can.
func (f *Feed) connect(ctx context.Context, isShunned func(Server) bool, shun func(Server)) (*link, error) {
	if first, end := f.journal.bounds(); end-first > journalCap {
		return nil, errJournalFull
	}
	survey := f.source.Since(time.Now())
	shard, err := f.shardIn(survey)
	if err != nil {
		return nil, err
	}
	head, _ := shard.Head()
	// The last error stands, which is the primary's.
	for _, server := range slices.DeleteFunc(shard.servers(), isShunned) {
		var found *link
		if found, err = f.continueAt(ctx, server.Address, head.Stream); err == nil {
			f.update(func(s *feedState) { s.stream, s.runID = head.Stream, head.RunID })
			return found, nil
		}
		shun(server)
	}
	if err == nil {
		err = shard.Err
	}
	return nil, err
}

// shardIn returns the feed's shard, if its head has the history that the journal has.
func (f *Feed) shardIn(survey Survey) (Shard, error) {
	shard, found := survey.Shard(f.slots)
	head, answers := shard.Head()
	switch state := f.current(); {
	case survey.Err != nil:
		return shard, survey.Err
	case !found && survey.Unreachable() != nil:
		return shard, survey.Unreachable()
	case !found:
		return shard, ErrResharded
	case !answers:
		return shard, shard.Err
	case !head.Descends(state.stream, max(state.reach, f.Received())):
		return shard, errOtherHistory
	}
	return shard, nil
}

// continueAt looks before it asks. A PSYNC that cannot continue makes the server fork for a snapshot that no one takes.
func (f *Feed) continueAt(ctx context.Context, address, stream string) (*link, error) {
	session, err := f.source.Open(ctx, address, linkSilence)
	if err != nil {
		return nil, err
	}
	// The silence limit is meant for the stream.
	timely, cancel := context.WithTimeout(ctx, 3*stallLimit)
	defer cancel()
	defer context.AfterFunc(timely, session.Close)()

	from, server := f.Received(), Server{Address: address}
	for deadline := time.Now().Add(stallLimit / 4); ; Sleep(ctx, surveyGap/4) {
		if server.Node, err = session.Node(); err == nil {
			err = canContinue(server.Node, stream, from, f.current().reach)
		}
		if !errors.Is(err, errNotYet) || time.Now().After(deadline) {
			break
		}
	}
	if err == nil {
		var granted string
		if granted, err = session.Continue(server.Valkey, stream, from); errors.Is(err, valkey.ErrCannotContinue) {
			err = errBacklog
		} else if err == nil && granted != stream {
			err = errConnecting
		}
	}
	if err != nil {
		session.Close()
		return nil, f.source.explain(address, err)
	}
	return &link{session, server}, nil
}

func canContinue(server valkey.Node, stream string, from, reach int64) error {
	switch behind := server.Offset < max(from, reach); {
	case server.Stream != stream || server.Busy:
		return errConnecting
	case behind && server.IsPrimary:
		return errOtherHistory
	case behind:
		return errNotYet
	case !server.HasBacklog || server.BacklogFrom > from:
		return errBacklog
	}
	return nil
}

// carry fills the journal until the link breaks, or should be given up.
func (f *Feed) carry(ctx context.Context, current *link, isShunned func(Server) bool) error {
	ctx, end := context.WithCancelCause(ctx)
	supervised := make(chan struct{})
	go func() {
		defer close(supervised)
		defer current.Close()
		end(f.supervise(ctx, current, isShunned))
	}()
	_, err := io.Copy(f.journal, current.Session)
	end(fmt.Errorf("the link to %s has broken: %w", current.server.Address, cmp.Or(err, io.EOF)))
	<-supervised
	return context.Cause(ctx)
}

func (f *Feed) supervise(ctx context.Context, current *link, isShunned func(Server) bool) error {
	began := time.Now()
	received, keptUpAt := f.Received(), began
	for ; ctx.Err() == nil; Sleep(ctx, surveyInterval/2) {
		before := received
		received = f.Received()
		// The server counts this for its clients' WAIT, and a journal is no copy.
		if err := current.Acknowledge(f.current().applied); err != nil {
			return err
		}
		survey := f.source.Latest()
		shard, err := f.shardIn(survey)
		head, _ := shard.Head()
		if _, isGap := errors.AsType[*GapError](err); isGap && survey.At.After(began) {
			return err
		}
		if err == nil {
			f.confirm(shard)
		}
		// After a snapshot a server may take a second to start the stream.
		if err != nil || received > before || received >= head.Offset || time.Since(began) < 2*stallLimit {
			keptUpAt = time.Now()
		} else if time.Since(keptUpAt) > stallLimit {
			return errStalled
		}
		hasReplica := slices.ContainsFunc(shard.Replicas, func(s Server) bool { return !isShunned(s) })
		isCaughtUp := received >= head.Offset // Otherwise the replica's backlog may be too short.
		if err == nil && hasReplica && isCaughtUp && head.IsPrimary && head.RunID == current.server.RunID {
			return errBetterServer
		}
	}
	return nil
}

func (f *Feed) confirm(shard Shard) {
	if shard.Err == nil && !shard.Moving {
		f.update(func(s *feedState) { s.confirmed = max(s.confirmed, shard.Primary.Offset) })
	}
}
