package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

func do(ctx context.Context, command wire.Command) ([]string, error) {
	client := connect(command.Target, cmp.Or(command.Timeout, commandTimeout))
	defer client.Close()
	return run(ctx, client.Process, command.Args)
}

// heldConnections stay open between calls, to show whether the server closes them.
type heldConnections struct {
	byID registry[*redis.Conn]
}

func (h *heldConnections) open(ctx context.Context, request wire.Connection) (nothing, error) {
	client, ok := connect(request.Target, commandTimeout).(*redis.Client)
	if !ok {
		return nothing{}, errors.New("a held connection goes to one server, not to a cluster")
	}
	conn := client.Conn()
	if err := conn.Ping(ctx).Err(); err != nil {
		return nothing{}, errors.Join(err, client.Close())
	}
	h.byID.put(request.ID, conn)
	return nothing{}, nil
}

func (h *heldConnections) do(ctx context.Context, command wire.HeldCommand) ([]string, error) {
	conn, err := h.byID.get(command.ID)
	if err != nil {
		return nil, err
	}
	return run(ctx, conn.Process, command.Args)
}

func run(ctx context.Context, process func(context.Context, redis.Cmder) error, words []string) ([]string, error) {
	args := make([]any, len(words))
	for i, word := range words {
		args[i] = word
	}
	cmd := redis.NewCmd(ctx, args...)
	if err := process(ctx, cmd); err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	return flatten(cmd.Val()), nil
}

func flatten(reply any) []string {
	switch reply := reply.(type) {
	case nil:
		return []string{""}
	case []any:
		var words []string
		for _, element := range reply {
			words = append(words, flatten(element)...)
		}
		return words
	default:
		return []string{fmt.Sprint(reply)}
	}
}
