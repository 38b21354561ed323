// Package valkey is the only code that talks to Valkey servers and Sentinels, or reads their replies.
package valkey

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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

// IsPassing reports whether the reply is about the server's state of the moment.
func (e *ReplyError) IsPassing() bool {
	passing := []string{"LOADING", "BUSY ", "MASTERDOWN", "NOMASTERLINK", "CLUSTERDOWN", "ERR max number of clients", "ERR Can't SYNC while"}
	return slices.ContainsFunc(passing, func(start string) bool { return strings.HasPrefix(e.Text, start) })
}

// IsAboutArguments reports whether the server has tried the command and found fault with it, whoever sends it when.
func (e *ReplyError) IsAboutArguments() bool {
	return strings.HasPrefix(e.Text, "ERR ") && !e.IsPassing()
}

// Replies that callers act on.
var (
	ErrImmutable  = errors.New("the option cannot change while the server runs")
	ErrInProgress = errors.New("a failover is already in progress")
	ErrLockedOut  = errors.New("the server refuses the password")

	// ErrNotPermitted is for a command that the account lacks, and ErrNeedsLogin for a connection that has given no password.
	ErrNotPermitted   = errors.New("the account may not run the command")
	ErrNeedsLogin     = errors.New("the server wants a password")
	ErrNoPassword     = errors.New("the server has no password")
	ErrUnknownCommand = errors.New("the server does not know the command")
	ErrOutOfMemory    = errors.New("the server is at its maxmemory")
	// ErrOtherNode is a script's error for a key whose slot has moved, or is moving.
	ErrOtherNode = errors.New("the key belongs to another node")

	errNoLibrary     = errors.New("there is no such library")
	errNeedsKeyByKey = errors.New("a module rules out atomic moves")
	errNoSuchGroup   = errors.New("the Sentinel does not watch the group")
	errUnknownNode   = errors.New("the node is unknown")

	phrases = map[error]string{
		ErrImmutable:      "can't set immutable config",
		ErrInProgress:     "INPROG",
		ErrLockedOut:      "WRONGPASS",
		ErrNotPermitted:   "NOPERM",
		ErrNeedsLogin:     "NOAUTH",
		ErrNoPassword:     "without any password configured",
		ErrUnknownCommand: "unknown command",
		ErrOutOfMemory:    "OOM command not allowed",
		ErrOtherNode:      "non local key",
		errNoLibrary:      "Library not found",
		errNeedsKeyByKey:  "does not support atomic slot migrations",
		errNoSuchGroup:    "No such master",
		errUnknownNode:    "Unknown node",
	}
)

// Replies that say nothing of the command, which may work later. They are no ReplyError.
var (
	ErrBusy = errors.New("the server is busy with a script")
	ErrFull = errors.New("the server has no room for another client")
)

// Target says where a server is and how to log in.
type Target struct {
	// Network is "unix" or "tcp".
	Network, Address   string
	Username, Password string
	TLS                *tls.Config
	// Pinned keeps the connection however long the server takes, since maxclients may leave no room for another. A command
	// whose context ends is left to finish, and later ones wait their turn.
	Pinned bool
}

// Conn is a connection to one server. It dials on first use and again after a break, and is safe for concurrent use.
type Conn struct {
	target Target
	mu     sync.Mutex
	client valkeygo.Client
	// socket is the latest that was dialled. Closing it ends whatever waits on it.
	socket atomic.Pointer[net.Conn]

	// turn is held from sending a pinned command until its reply.
	turn chan struct{}
	wait atomic.Pointer[Wait]
}

// Wait describes commands that have had no answer.
type Wait struct {
	// Since is when the first was sent.
	Since time.Time
	// Refusal is ErrBusy or ErrFull if the server has said so, and nil if it has said nothing.
	Refusal error
}

// Waiting reports whether a pinned connection is waiting for the server to run a command.
func (c *Conn) Waiting() (Wait, bool) {
	if wait := c.wait.Load(); wait != nil {
		return *wait, true
	}
	return Wait{}, false
}

// Connect returns a connection that has not dialled yet.
func Connect(target Target) *Conn { return &Conn{target: target, turn: make(chan struct{}, 1)} }

// Close ends the connection. A later command dials again.
func (c *Conn) Close() {
	if socket := c.socket.Load(); socket != nil && c.target.Pinned {
		_ = (*socket).Close() // It may have broken before.
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client != nil {
		c.client.Close()
		c.client = nil
	}
}

// forever stands in for no limit, where the library takes zero for its default.
const forever = 365 * 24 * time.Hour

func (c *Conn) connected() (valkeygo.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client != nil {
		return c.client, nil
	}
	dialLimit, replyLimit := time.Second, time.Minute
	if c.target.Pinned {
		dialLimit, replyLimit = forever, forever
	}
	// The library's default buffers take a hundred times the memory of these.
	client, err := valkeygo.NewClient(valkeygo.ClientOption{
		InitAddress: []string{c.target.Address}, Username: c.target.Username, Password: c.target.Password,
		ForceSingleClient: true, DisableCache: true, DisableRetry: true,
		PipelineMultiplex: -1, RingScaleEachConn: 3, ReadBufferEachConn: 8192, WriteBufferEachConn: 4096,
		ClientSetInfo: valkeygo.DisableClientSetInfo, ConnWriteTimeout: replyLimit, ClientNoEvict: c.target.Pinned,
		Dialer:    net.Dialer{Timeout: dialLimit, KeepAlive: time.Minute},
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
	socket, err := dialer.DialContext(ctx, c.target.Network, c.target.Address)
	if err == nil {
		c.socket.Store(&socket)
	}
	return socket, err
}

// reply is the result of one command.
type reply struct {
	message valkeygo.ValkeyMessage
	err     error
}

func (c *Conn) do(ctx context.Context, args ...string) (valkeygo.ValkeyMessage, error) {
	result := c.pipeline(ctx, args)[0]
	return result.message, result.err
}

// pipeline runs commands in one round trip, with no other of this connection between them.
func (c *Conn) pipeline(ctx context.Context, commands ...[]string) []reply {
	if !c.target.Pinned {
		return c.send(ctx, commands)
	}
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return failAll(commands, ctx.Err())
	}
	if ctx.Err() != nil {
		<-c.turn
		return failAll(commands, ctx.Err())
	}
	c.wait.CompareAndSwap(nil, &Wait{Since: time.Now()})
	done := make(chan []reply, 1)
	go func() {
		defer func() { <-c.turn }()
		replies := c.send(context.WithoutCancel(ctx), commands)
		if err := replies[0].err; errors.Is(err, ErrBusy) || errors.Is(err, ErrFull) {
			c.wait.Store(&Wait{Since: c.wait.Load().Since, Refusal: err})
		} else {
			c.wait.Store(nil)
		}
		done <- replies
	}()
	select {
	case replies := <-done:
		return replies
	case <-ctx.Done():
		return failAll(commands, ctx.Err())
	}
}

// send dials once more if the connection is broken: Sentinel closes every client's when it changes a server's role. Every
// command in this package is safe to repeat.
func (c *Conn) send(ctx context.Context, commands [][]string) []reply {
	client, err := c.connected()
	if err != nil {
		return failAll(commands, err)
	}
	replies := make([]reply, len(commands))
	for range 2 {
		built := make([]valkeygo.Completed, len(commands))
		for i, args := range commands {
			built[i] = client.B().Arbitrary(args[0]).Args(args[1:]...).Build()
		}
		broken := false
		for i, result := range client.DoMulti(ctx, built...) {
			message, err := result.ToMessage()
			replies[i] = reply{message: message}
			if err != nil && !valkeygo.IsValkeyNil(err) {
				// Only the command's name: its arguments may hold a password.
				replies[i].err = fmt.Errorf("%s: %w", commands[i][0], classify(err))
			}
			broken = broken || result.NonValkeyError() != nil
		}
		if !broken || ctx.Err() != nil {
			break
		}
	}
	return replies
}

func failAll(commands [][]string, err error) []reply {
	replies := make([]reply, len(commands))
	for i, args := range commands {
		replies[i].err = fmt.Errorf("%s: %w", args[0], err)
	}
	return replies
}

func classify(err error) error {
	refusal, replied := errors.AsType[*valkeygo.ValkeyError](err)
	switch {
	case !replied:
		return err
	case strings.HasPrefix(refusal.Error(), "BUSY "), strings.HasPrefix(refusal.Error(), "UNKILLABLE "):
		return ErrBusy
	case strings.HasPrefix(refusal.Error(), "max number of clients"):
		return ErrFull
	}
	return &ReplyError{Text: refusal.Error()}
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
