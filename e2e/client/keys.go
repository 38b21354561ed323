package main

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

const batchSize = 1000

// entry returns the key of that number and its value.
func entry(keys wire.Keys, number int) (key, value string) {
	key = keys.Prefix + strconv.Itoa(number)
	padding := max(0, keys.Size-len(key))
	if !keys.Noisy {
		return key, key + strings.Repeat(".", padding)
	}
	noise := make([]byte, (padding+1)/2)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(key))).Read(noise) // It never fails.
	return key, key + hex.EncodeToString(noise)
}

func seed(ctx context.Context, keys wire.Keys) (nothing, error) {
	client := connect(keys.Target, commandTimeout)
	defer client.Close()
	for first := 0; first < keys.Count; first += batchSize {
		pipe := client.Pipeline()
		for number := first; number < min(first+batchSize, keys.Count); number++ {
			key, value := entry(keys, number)
			pipe.Set(ctx, key, value, 0)
		}
		if _, err := pipe.Exec(ctx); err != nil {
			return nothing{}, fmt.Errorf("write the keys from %d: %w", first, err)
		}
	}
	return nothing{}, nil
}

func countMissing(ctx context.Context, keys wire.Keys) (int, error) {
	numbers, err := missing(ctx, keys)
	return len(numbers), err
}

// missing returns the numbers of the keys that are absent or hold another value. A key that cannot be read is an
// error, never a loss.
func missing(ctx context.Context, keys wire.Keys) ([]int, error) {
	client := connect(keys.Target, commandTimeout)
	defer client.Close()
	var numbers []int
	for first := 0; first < keys.Count; first += batchSize {
		pipe := client.Pipeline()
		var replies []*redis.StringCmd
		for number := first; number < min(first+batchSize, keys.Count); number++ {
			key, _ := entry(keys, number)
			replies = append(replies, pipe.Get(ctx, key))
		}
		if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
			return nil, fmt.Errorf("read the keys from %d: %w", first, err)
		}
		for i, reply := range replies {
			key, want := entry(keys, first+i)
			got, err := reply.Result()
			if err != nil && !errors.Is(err, redis.Nil) {
				return nil, fmt.Errorf("read %s: %w", key, err)
			}
			if got != want {
				numbers = append(numbers, first+i)
			}
		}
	}
	return numbers, nil
}
