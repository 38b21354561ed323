package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// digest reads everything through ordinary commands. A key on two shards, or shards with different functions, is an error.
func digest(ctx context.Context, request wire.DigestRequest) (wire.Digest, error) {
	client := connect(request.Target, commandTimeout)
	defer client.Close()
	var (
		mu        sync.Mutex
		keys      = wire.Digest{}
		libraries wire.Digest
	)
	err := forEachPrimary(ctx, client, func(ctx context.Context, primary *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		own, err := digestLibraries(ctx, primary)
		if err != nil {
			return err
		}
		if request.NoBookmark {
			delete(own, "library valkeeper_source")
		}
		if libraries != nil && !maps.Equal(libraries, own) {
			return fmt.Errorf("one shard has the functions %v and another %v", libraries, own)
		}
		libraries = own
		return digestKeys(ctx, primary, request.NoStreamCounters, keys)
	})
	maps.Copy(keys, libraries)
	return keys, err
}

// isUnknownCommand tells that a server is too old for a feature, and so holds none of its data.
func isUnknownCommand(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), "ERR unknown command")
}

func checksum(words ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", words))
	return fmt.Sprintf("%x", sum[:8])
}

func digestLibraries(ctx context.Context, primary *redis.Client) (wire.Digest, error) {
	libraries, err := primary.FunctionList(ctx, redis.FunctionListQuery{WithCode: true}).Result()
	sums := wire.Digest{}
	if isUnknownCommand(err) {
		return sums, nil
	}
	for _, library := range libraries {
		sums["library "+library.Name] = checksum(library.Code)
	}
	return sums, err
}

var databaseInInfo = regexp.MustCompile(`(?m)^db(\d+):`)

func digestKeys(ctx context.Context, primary *redis.Client, noStreamCounters bool, into wire.Digest) error {
	conn := primary.Conn()
	defer conn.Close()
	info, err := conn.Info(ctx).Result()
	if err != nil {
		return err
	}
	noStreamCounters = noStreamCounters || strings.Contains(info, "redis_version:6.")
	for _, match := range databaseInInfo.FindAllStringSubmatch(info, -1) {
		database := match[1]
		if _, err := run(ctx, conn.Process, []string{"SELECT", database}); err != nil {
			return err
		}
		keys, err := conn.Keys(ctx, "*").Result()
		if err != nil {
			return err
		}
		for _, key := range keys {
			name := fmt.Sprintf("db%s %+q", database, key)
			if _, found := into[name]; found {
				return fmt.Errorf("%s is on two shards", name)
			}
			if into[name], err = digestKey(ctx, conn, key, noStreamCounters); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

func digestKey(ctx context.Context, conn *redis.Conn, key string, noStreamCounters bool) (string, error) {
	kind, err := conn.Type(ctx, key).Result()
	if err != nil {
		return "", err
	}
	if kind == "stream" && noStreamCounters {
		kind = wire.StreamWithoutCounters
	}
	words, err := contents(ctx, conn, kind, key)
	if err != nil {
		return "", err
	}
	at, err := conn.Do(ctx, "PEXPIRETIME", key).Int64()
	if isUnknownCommand(err) {
		if at, err = conn.Do(ctx, "PTTL", key).Int64(); at >= 0 {
			at += time.Now().UnixMilli()
		}
	}
	return kind + " " + checksum(words...) + expiry(at), err
}

// expiry rounds to the minute, because MIGRATE sends the time that is left, and so shifts an expiry a little.
func expiry(milliseconds int64) string {
	if milliseconds < 0 {
		return ""
	}
	return " until " + time.UnixMilli(milliseconds).Round(time.Minute).UTC().Format(time.RFC3339)
}

func contents(ctx context.Context, conn *redis.Conn, kind, key string) ([]string, error) {
	switch kind {
	case "string":
		value, err := conn.Get(ctx, key).Result()
		return []string{value}, err
	case "list":
		return conn.LRange(ctx, key, 0, -1).Result()
	case "set":
		members, err := conn.SMembers(ctx, key).Result()
		slices.Sort(members)
		return members, err
	case "zset":
		members, err := conn.ZRangeWithScores(ctx, key, 0, -1).Result()
		var words []string
		for _, member := range members {
			words = append(words, fmt.Sprint(member.Member), strconv.FormatFloat(member.Score, 'g', -1, 64))
		}
		return words, err
	case "hash":
		return hashContents(ctx, conn, key)
	case "stream", wire.StreamWithoutCounters:
		return streamContents(ctx, conn, key, kind == "stream")
	default:
		return nil, fmt.Errorf("unknown type %s", kind)
	}
}

func hashContents(ctx context.Context, conn *redis.Conn, key string) ([]string, error) {
	values, err := conn.HGetAll(ctx, key).Result()
	if err != nil {
		return nil, err
	}
	fields := slices.Sorted(maps.Keys(values))
	expiries, err := conn.HPExpireTime(ctx, key, fields...).Result()
	if isUnknownCommand(err) {
		expiries, err = slices.Repeat([]int64{-1}, len(fields)), nil
	}
	if err != nil {
		return nil, err
	}
	var words []string
	for i, field := range fields {
		words = append(words, field, values[field], expiry(expiries[i]))
	}
	return words, nil
}

// streamContents leaves out idle times, which grow.
func streamContents(ctx context.Context, conn *redis.Conn, key string, counters bool) ([]string, error) {
	words, err := run(ctx, conn.Process, []string{"XRANGE", key, "-", "+"})
	if err != nil {
		return nil, err
	}
	stream, err := conn.XInfoStreamFull(ctx, key, 0).Result()
	if err != nil {
		return nil, err
	}
	words = append(words, stream.LastGeneratedID)
	if counters {
		words = append(words, stream.MaxDeletedEntryID, strconv.FormatInt(stream.EntriesAdded, 10))
	}
	for _, group := range stream.Groups {
		words = append(words, "group", group.Name, group.LastDeliveredID)
		for _, consumer := range group.Consumers {
			words = append(words, "consumer", consumer.Name)
		}
		for _, pending := range group.Pending {
			words = append(words, "pending", pending.ID, pending.Consumer,
				strconv.FormatInt(pending.DeliveryCount, 10), strconv.FormatInt(pending.DeliveryTime.UnixMilli(), 10))
		}
	}
	return words, nil
}
