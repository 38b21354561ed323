package protocol

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// The paths of the agent's HTTP interface.
const (
	PathReport       = "/v1/report"
	PathWatch        = "/v1/watch"
	PathBundle       = "/v1/bundle"
	PathOrder        = "/v1/order"
	PathCheck        = "/v1/check"
	PathHeartbeat    = "/v1/heartbeat"
	PathVouch        = "/v1/vouch"
	PathYield        = "/v1/yield"
	PathNudge        = "/v1/nudge"
	PathLoad         = "/v1/load"
	PathPlainClients = "/v1/plain-clients"
)

// The paths of the probes, which take no credentials.
const (
	PathLive  = "/livez"
	PathReady = "/readyz"
)

const dialTimeout = 2 * time.Second

// RefusalError is an agent's reasoned "no".
type RefusalError struct{ Reason string }

func (e *RefusalError) Error() string { return e.Reason }

// Refuse makes a RefusalError.
func Refuse(format string, args ...any) error {
	return &RefusalError{Reason: fmt.Sprintf(format, args...)}
}

// IsNotListening reports whether a connection was refused. That alone does not show that the server has stopped: a
// firewall refuses too, and so does a Service that has lost its endpoints.
func IsNotListening(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }

// IsLockedOut reports whether an agent answered, and took none of the caller's keys.
func IsLockedOut(err error) bool {
	alert, ok := errors.AsType[*net.OpError](err)
	return ok && alert.Op == "remote error"
}

// Client calls one agent.
type Client struct {
	address string
	keys    atomic.Pointer[Keys]
	http    http.Client
}

// NewClient returns a client of the agent at an address.
func NewClient(address string, keys Keys) *Client {
	c := &Client{address: address}
	c.SetKeys(keys)
	c.http.Transport = &http.Transport{
		DialTLSContext:      c.dial,
		MaxIdleConnsPerHost: 2,
		IdleConnTimeout:     30 * time.Second,
		DisableCompression:  true,
		ReadBufferSize:      1024,
		WriteBufferSize:     1024,
	}
	return c
}

// SetKeys changes the keys for new connections.
func (c *Client) SetKeys(keys Keys) { c.keys.Store(&keys) }

// Close drops idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// dial tries each key in turn, since an agent may have missed a step of a rotation.
func (c *Client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	// Keep-alives are what ends a watch on a member whose node has gone silent.
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 3}}
	failure := errors.New("no key to call the agent with")
	for _, key := range *c.keys.Load() {
		config, err := key.tlsConfig()
		if err != nil {
			return nil, err
		}
		plain, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		conn := tls.Client(plain, config)
		if failure = conn.HandshakeContext(ctx); failure == nil {
			return conn, nil
		}
		_ = plain.Close()
	}
	return nil, failure
}

// Report fetches a fresh report.
func (c *Client) Report(ctx context.Context) (*Report, error) {
	return call[struct{}, *Report](ctx, c, PathReport, struct{}{})
}

// Push hands over a bundle and returns once the agent has applied what it can.
func (c *Client) Push(ctx context.Context, bundle *Bundle) error {
	_, err := call[*Bundle, struct{}](ctx, c, PathBundle, bundle)
	return err
}

// Order has the agent carry out an order.
func (c *Client) Order(ctx context.Context, order Order) error {
	_, err := call[Order, struct{}](ctx, c, PathOrder, order)
	return err
}

// Check asks for the server's opinion of settings or rules.
func (c *Client) Check(ctx context.Context, check Check) (CheckResult, error) {
	return call[Check, CheckResult](ctx, c, PathCheck, check)
}

// PlainClients counts, by their IP, the connections to the pod's plain port.
func (c *Client) PlainClients(ctx context.Context) (map[string]int, error) {
	return call[struct{}, map[string]int](ctx, c, PathPlainClients, struct{}{})
}

// Heartbeat asks a replica to extend the primary's lease.
func (c *Client) Heartbeat(ctx context.Context, beat Heartbeat) (HeartbeatAck, error) {
	return call[Heartbeat, HeartbeatAck](ctx, c, PathHeartbeat, beat)
}

// GrantLease extends a primary's lease.
func (c *Client) GrantLease(ctx context.Context, grant LeaseGrant) error {
	_, err := call[LeaseGrant, struct{}](ctx, c, PathVouch, grant)
	return err
}

// PauseWrites asks a primary to pause writes for a handover.
func (c *Client) PauseWrites(ctx context.Context, request PauseRequest) (Paused, error) {
	return call[PauseRequest, Paused](ctx, c, PathYield, request)
}

// Notify tells an agent that its shard has changed, so that it need not wait for its next poll.
func (c *Client) Notify(ctx context.Context) error {
	_, err := call[struct{}, struct{}](ctx, c, PathNudge, struct{}{})
	return err
}

// Watch calls seen with the current report and then with each one that differs, until the connection ends.
func (c *Client) Watch(ctx context.Context, seen func(*Report)) error {
	body, err := c.post(ctx, PathWatch, []byte("{}"))
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	for decoder := json.NewDecoder(body); ; {
		var report Report
		if err := decoder.Decode(&report); err != nil {
			return err
		}
		seen(&report)
	}
}

func call[Request, Reply any](ctx context.Context, c *Client, path string, request Request) (Reply, error) {
	var reply Reply
	payload, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	body, err := c.post(ctx, path, payload)
	if err != nil {
		return reply, err
	}
	defer func() { _ = body.Close() }()
	if payload, err = io.ReadAll(body); err != nil {
		return reply, err
	}
	return reply, json.Unmarshal(payload, &reply)
}

func (c *Client) post(ctx context.Context, path string, payload []byte) (io.ReadCloser, error) {
	// Every call is safe to repeat. Saying so lets net/http redial when a kept connection has gone stale.
	return c.send(ctx, path, bytes.NewReader(payload), http.Header{"Idempotency-Key": nil})
}

func (c *Client) send(ctx context.Context, path string, body io.Reader, header http.Header) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+c.address+path, body)
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 4096)) // The status alone says enough.
	if response.StatusCode == http.StatusConflict {
		return nil, &RefusalError{Reason: strings.TrimSpace(string(text))}
	}
	return nil, fmt.Errorf("the agent answered %s: %s", response.Status, bytes.TrimSpace(text))
}
