package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// journalPause is longer than a ledger's, because a dozen journals run at a time.
const journalPause = 40 * time.Millisecond

// journal keeps its spec and its acknowledgements in two files. They need no fsync: a node of the test cluster loses
// its processes with the power, but shares the host's page cache.
type journal struct {
	spec wire.Journal
	acks *json.Encoder
	stop func() error
}

func specFile(id string) string { return filepath.Join(wire.JournalDir, id+".spec") }
func acksFile(id string) string { return filepath.Join(wire.JournalDir, id+".acks") }

// run returns an error only if it cannot keep its record.
func (j *journal) run(ctx context.Context) error {
	for address := j.spec.Target.Address; ctx.Err() == nil; time.Sleep(journalPause) {
		l, err := dialLine(address, j.spec.Target)
		address = j.spec.Target.Address
		if err != nil {
			continue
		}
		movedTo, err := j.writeOn(ctx, l)
		l.Close()
		if err != nil {
			return err
		}
		if movedTo != "" {
			address = movedTo
		}
	}
	return nil
}

// writeOn writes until the line is of no more use. No key is tried twice, so each has one server and one time.
func (j *journal) writeOn(ctx context.Context, l *line) (movedTo string, err error) {
	for refused := 0; ctx.Err() == nil; time.Sleep(journalPause) {
		ack := wire.Ack{Server: l.runID, Sent: time.Now()}
		ack.Key = fmt.Sprintf("%s%s:%d", j.spec.Tag, j.spec.ID, ack.Sent.UnixMicro())
		if _, err := l.do("SET", ack.Key, ack.Key); err != nil {
			words := strings.Fields(err.Error())
			if len(words) == 3 && words[0] == "MOVED" && j.spec.Target.Mode == wire.Cluster {
				return words[2], nil
			}
			// After many refusals the address may well lead to another server.
			if refused++; !errors.As(err, new(refusal)) || refused == 25 {
				return "", nil
			}
			continue
		}
		// The write is recorded before WAIT, during which the power may go, and again if it is confirmed.
		ack.Acked = time.Now()
		if err := j.acks.Encode(ack); err != nil {
			return "", err
		}
		replicas, broken := l.do("WAIT", "1", fmt.Sprint(replicationWait.Milliseconds()))
		if broken != nil {
			break
		}
		if ack.Confirmed = replicas != "0"; ack.Confirmed {
			if err := j.acks.Encode(ack); err != nil {
				return "", err
			}
		}
	}
	return "", nil
}

// journals serves the calls on journals.
type journals struct {
	byID registry[*journal]
}

func (s *journals) start(_ context.Context, spec wire.Journal) (nothing, error) {
	text, err := json.Marshal(spec)
	if err != nil {
		return nothing{}, err
	}
	if err := os.WriteFile(specFile(spec.ID), text, 0o600); err != nil {
		return nothing{}, err
	}
	return nothing{}, s.launch(spec)
}

// resume goes on with the journals that ran when the last process ended.
func (s *journals) resume() error {
	files, err := filepath.Glob(specFile("*"))
	if err != nil {
		return err
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		var spec wire.Journal
		if err := json.Unmarshal(text, &spec); err != nil {
			return err
		}
		if err := s.launch(spec); err != nil {
			return err
		}
	}
	return nil
}

func (s *journals) launch(spec wire.Journal) error {
	file, err := os.OpenFile(acksFile(spec.ID), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), longestRun)
	done := make(chan error, 1)
	j := &journal{spec: spec, acks: json.NewEncoder(file), stop: func() error { cancel(); return <-done }}
	go func() {
		done <- errors.Join(j.run(ctx), file.Close())
		close(done)
	}()
	s.byID.put(spec.ID, j)
	return nil
}

func (s *journals) stop(_ context.Context, id string) ([]wire.Ack, error) {
	j, err := s.byID.get(id)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(j.stop(), os.Remove(specFile(id))); err != nil {
		return nil, err
	}
	file, err := os.Open(acksFile(id))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var acks []wire.Ack
	for decoder := json.NewDecoder(file); ; {
		var ack wire.Ack
		switch err := decoder.Decode(&ack); {
		case errors.Is(err, io.EOF):
			return acks, os.Remove(acksFile(id))
		case err != nil:
			return nil, err
		case ack.Confirmed:
			acks[len(acks)-1] = ack
		default:
			acks = append(acks, ack)
		}
	}
}

// absent is like missing: a key that cannot be read is an error, never a loss.
func absent(ctx context.Context, lookup wire.Lookup) ([]string, error) {
	client := connect(lookup.Target, commandTimeout)
	defer client.Close()
	pipe := client.Pipeline()
	var replies []*redis.StringCmd
	for _, key := range lookup.Keys {
		replies = append(replies, pipe.Get(ctx, key))
	}
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	var keys []string
	for i, reply := range replies {
		value, err := reply.Result()
		if err != nil && !errors.Is(err, redis.Nil) {
			return nil, fmt.Errorf("read %s: %w", lookup.Keys[i], err)
		}
		if value != lookup.Keys[i] {
			keys = append(keys, lookup.Keys[i])
		}
	}
	return keys, nil
}
