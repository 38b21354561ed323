package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/valkey"
)

// ErrMayNotHold is for a source whose account lacks CLIENT PAUSE, or that has no such command.
var ErrMayNotHold = errors.New("the source's account may not hold writes")

// Primaries returns one server for each shard.
func (s Survey) Primaries() (servers []Server) {
	for _, shard := range s.Shards {
		servers = append(servers, shard.Primary)
	}
	return servers
}

// Replicas returns those of all shards.
func (s Survey) Replicas() (servers []Server) {
	for _, shard := range s.Shards {
		servers = append(servers, shard.Replicas...)
	}
	return servers
}

// HoldWrites has servers hold their clients' writes for a time. It may fail after it has held some.
func (s *Source) HoldWrites(ctx context.Context, servers []Server, length time.Duration) error {
	return s.onEach(ctx, servers, func(session *valkey.Session) error { return session.PauseWrites(length) })
}

// Unasked returns the addresses of the primaries' replicas, if any of a shard's has not answered and so cannot be held.
func (s Survey) Unasked() (addresses []string) {
	for _, shard := range s.Shards {
		if len(shard.Replicas) < len(shard.Primary.Replicas) {
			addresses = append(addresses, shard.Primary.Replicas...)
		}
	}
	return addresses
}

// ReleaseWrites ends a hold for good. That ends any other pause too, such as a handover's, so it spares the servers that
// are known to have none.
func (s *Source) ReleaseWrites(ctx context.Context, servers []Server) error {
	held := slices.DeleteFunc(slices.Clone(servers), func(server Server) bool { return !server.MayBeHeld })
	return s.onEach(ctx, held, (*valkey.Session).ResumeWrites)
}

func (s *Source) onEach(ctx context.Context, servers []Server, run func(*valkey.Session) error) error {
	errs := make([]error, len(servers))
	var running sync.WaitGroup
	for i, server := range servers {
		running.Go(func() {
			session, err := s.Open(ctx, server.Address, 2*patience)
			if errs[i] = err; err != nil {
				return
			}
			defer session.Close()
			// A Service may lead to another pod than it did.
			if node, err := session.Node(); err != nil || node.RunID != server.RunID {
				errs[i] = fmt.Errorf("%s: %w", server.Address, cmp.Or(err, errors.New("another server answers there now")))
			} else if err := run(session); errors.Is(err, valkey.ErrNotPermitted) || errors.Is(err, valkey.ErrUnknownCommand) {
				errs[i] = ErrMayNotHold
			} else if err != nil {
				errs[i] = fmt.Errorf("%s: %w", server.Address, err)
			}
		})
	}
	running.Wait()
	return cmp.Or(errs...)
}
