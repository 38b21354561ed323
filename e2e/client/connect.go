package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// commandTimeout bounds the commands that measure nothing.
const commandTimeout = 4 * time.Second

// connect returns a client that dials on first use. RESP2 keeps every reply a string, a number or a list.
func connect(target wire.Target, timeout time.Duration) redis.UniversalClient {
	options := redis.UniversalOptions{
		Addrs:                 []string{target.Address},
		Username:              target.Username,
		Password:              string(target.Password),
		MasterName:            target.SentinelGroup,
		SentinelPassword:      target.SentinelPassword,
		TLSConfig:             tlsConfig(target.TLS),
		Protocol:              2,
		DisableIdentity:       true,
		ContextTimeoutEnabled: true,
		DialTimeout:           timeout / 2,
		ReadTimeout:           timeout,
		WriteTimeout:          timeout,
	}
	if !target.Retry {
		options.MaxRetries, options.DialerRetries = -1, 1
	}
	if target.Unforwarded {
		options.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
			// An account that may not ask is given the benefit of the doubt.
			if info, err := conn.Do(ctx, "CLIENT", "INFO").Text(); err == nil && !strings.Contains(info, " laddr="+target.Address+" ") {
				return errors.New("the connection was forwarded: " + info)
			}
			return nil
		}
	}
	switch target.Mode {
	case wire.Cluster:
		return redis.NewClusterClient(options.Cluster())
	case wire.Sentinel:
		return redis.NewFailoverClient(options.Failover())
	default:
		return redis.NewClient(options.Simple())
	}
}
