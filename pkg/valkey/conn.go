// Package valkey is the only code that talks to Valkey servers and Sentinels, or reads their replies.
package valkey

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	valkeygo "github.com/valkey-io/valkey-go"
)

// ReplyError is an error in the server's own words.
type ReplyError struct{ Text string }

func (e *ReplyError) Error() string { return e.Text }

// Is sorts the server's words into the errors of this package.
func (e *ReplyError) Is(target error) bool {
	phrase, ok := phrases[target]
	return ok && strings.Contains(e.Text, phrase)
}

// Replies that callers act on.
var (
	ErrImmutable  = errors.New("the option cannot change while the server runs")
	ErrInProgress = errors.New("a failover is already in progress")
	ErrLockedOut  = errors.New("the server refuses the password")

	errNoSuchGroup = errors.New("the Sentinel does not watch the group")
	errUnknownNode = errors.New("the node is unknown")

	phrases = map[error]string{
		ErrImmutable:   "can't set immutable config",
		ErrInProgress:  "INPROG",
		ErrLockedOut:   "WRONGPASS",
		errNoSuchGroup: "No such master",
		errUnknownNode: "Unknown node",
	}
)

// Target says where a server is and how to log in.
type Target struct {
	// Network is "unix" or "tcp".
	Network, Address   string
	Username, Password string
	TLS                *tls.Config
}

// Conn is a connection to one server. It dials on first use and again after a break, and is safe for concurrent use.
type Conn struct {
	target Target
	mu     sync.Mutex
	client valkeygo.Client
}

// Connect returns a connection that has not dialled yet.
func Connect(target Target) *Conn { return &Conn{target: target} }

// Close ends the connection. A later command dials again.
func (c *Conn) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client != nil {
		c.client.Close()
		c.client = nil
	}
}

func (c *Conn) connected() (valkeygo.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client != nil {
		return c.client, nil
	}
	// The library's default buffers take a hundred times the memory of these.
	client, err := valkeygo.NewClient(valkeygo.ClientOption{
		InitAddress: []string{c.target.Address}, Username: c.target.Username, Password: c.target.Password,
		ForceSingleClient: true, DisableCache: true, DisableRetry: true,
		PipelineMultiplex: -1, RingScaleEachConn: 3, ReadBufferEachConn: 8192, WriteBufferEachConn: 4096,
		ClientSetInfo: valkeygo.DisableClientSetInfo, ConnWriteTimeout: time.Minute,
		Dialer:    net.Dialer{Timeout: time.Second, KeepAlive: time.Minute},
		DialCtxFn: c.dial,
	})
	if err != nil {
		if client != nil {
			client.Close()
		}
		return nil, classify(err)
	}
	c.client = client
	return client, nil
}

func (c *Conn) dial(ctx context.Context, _ string, dialer *net.Dialer, _ *tls.Config) (net.Conn, error) {
	if c.target.TLS != nil {
		return (&tls.Dialer{NetDialer: dialer, Config: c.target.TLS}).DialContext(ctx, c.target.Network, c.target.Address)
	}
	return dialer.DialContext(ctx, c.target.Network, c.target.Address)
}

// do runs one command. Sentinel closes every client's connection when it changes a server's role, so a broken
// connection is dialled once more; every command in this package is safe to repeat.
func (c *Conn) do(ctx context.Context, args ...string) (valkeygo.ValkeyMessage, error) {
	client, err := c.connected()
	if err != nil {
		return valkeygo.ValkeyMessage{}, err
	}
	send := func() (valkeygo.ValkeyMessage, error) {
		message, err := client.Do(ctx, client.B().Arbitrary(args[0]).Args(args[1:]...).Build()).ToMessage()
		if valkeygo.IsValkeyNil(err) {
			err = nil
		}
		return message, classify(err)
	}
	message, err := send()
	if _, replied := errors.AsType[*ReplyError](err); err != nil && !replied && ctx.Err() == nil {
		message, err = send()
	}
	if err != nil {
		// Only the command's name: its arguments may hold a password.
		return message, fmt.Errorf("%s: %w", args[0], err)
	}
	return message, nil
}

func classify(err error) error {
	if reply, ok := errors.AsType[*valkeygo.ValkeyError](err); ok {
		return &ReplyError{Text: reply.Error()}
	}
	return err
}

func (c *Conn) run(ctx context.Context, args ...string) error {
	_, err := c.do(ctx, args...)
	return err
}

func (c *Conn) text(ctx context.Context, args ...string) (string, error) {
	message, err := c.do(ctx, args...)
	if err != nil {
		return "", err
	}
	text, err := message.ToString()
	return strings.TrimPrefix(text, "txt:"), err // RESP3 marks verbatim strings with their format.
}

func (c *Conn) list(ctx context.Context, args ...string) ([]string, error) {
	message, err := c.do(ctx, args...)
	if err != nil || message.IsNil() {
		return nil, err
	}
	return message.AsStrSlice()
}

func (c *Conn) record(ctx context.Context, args ...string) (fields, error) {
	message, err := c.do(ctx, args...)
	if err != nil {
		return nil, err
	}
	return message.AsStrMap()
}

func (c *Conn) records(ctx context.Context, args ...string) ([]fields, error) {
	message, err := c.do(ctx, args...)
	if err != nil {
		return nil, err
	}
	items, err := message.ToArray()
	if err != nil {
		return nil, err
	}
	records := make([]fields, len(items))
	for i, item := range items {
		if records[i], err = item.AsStrMap(); err != nil {
			return nil, err
		}
	}
	return records, nil
}
