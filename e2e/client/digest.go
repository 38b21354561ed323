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
func digest(ctx context.Context, target wire.Target) (wire.Digest, error) {
	client := connect(target, commandTimeout)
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
		if libraries != nil && !maps.Equal(libraries, own) {
			return fmt.Errorf("one shard has the functions %v and another %v", libraries, own)
		}
		libraries = own
		return digestKeys(ctx, primary, keys)
	})
	maps.Copy(keys, libraries)
	return keys, err
}

func checksum(words ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", words))
	return fmt.Sprintf("%x", sum[:8])
}

func digestLibraries(ctx context.Context, primary *redis.Client) (wire.Digest, error) {
	libraries, err := primary.FunctionList(ctx, redis.FunctionListQuery{WithCode: true}).Result()
	sums := wire.Digest{}
	for _, library := range libraries {
		sums["library "+library.Name] = checksum(library.Code)
	}
	return sums, err
}

var databaseInInfo = regexp.MustCompile(`(?m)^db(\d+):`)

func digestKeys(ctx context.Context, primary *redis.Client, into wire.Digest) error {
	conn := primary.Conn()
	defer conn.Close()
	keyspace, err := conn.Info(ctx, "keyspace").Result()
	if err != nil {
		return err
	}
	for _, match := range databaseInInfo.FindAllStringSubmatch(keyspace, -1) {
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
			if into[name], err = digestKey(ctx, conn, key); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

func digestKey(ctx context.Context, conn *redis.Conn, key string) (string, error) {
	kind, err := conn.Type(ctx, key).Result()
	if err != nil {
		return "", err
	}
	words, err := contents(ctx, conn, kind, key)
	if err != nil {
		return "", err
	}
	at, err := conn.Do(ctx, "PEXPIRETIME", key).Int64()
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
	case "stream":
		return streamContents(ctx, conn, key)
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
	if err != nil && strings.HasPrefix(err.Error(), "ERR unknown command") {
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
func streamContents(ctx context.Context, conn *redis.Conn, key string) ([]string, error) {
	words, err := run(ctx, conn.Process, []string{"XRANGE", key, "-", "+"})
	if err != nil {
		return nil, err
	}
	stream, err := conn.XInfoStreamFull(ctx, key, 0).Result()
	if err != nil {
		return nil, err
	}
	words = append(words, stream.LastGeneratedID, stream.MaxDeletedEntryID, strconv.FormatInt(stream.EntriesAdded, 10))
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
