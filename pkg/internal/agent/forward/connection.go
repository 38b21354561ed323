package forward

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"time"
)

const (
	// dialLimit outlasts two lost packets, as when all clients call at once.
	dialLimit = 5 * time.Second
	// drainLimit is how long the replies to requests that have been passed on may take, once forwarding ends. A server that
	// has answered and then says nothing for quietTime is taken to have no more.
	drainLimit, quietTime = time.Second, 50 * time.Millisecond
	// bufferSize is small, since each connection has two all the time. The kernel's splice would take four more descriptors.
	bufferSize = 4 << 10
)

// serve takes no request once the leg has ended, and still delivers the replies to those that it has passed on.
func (l *leg) serve(client *net.TCPConn, port int) {
	defer func() { _ = client.Close() }()
	defer context.AfterFunc(l.ctx, func() {
		_ = client.SetReadDeadline(time.Now())
		_ = client.SetWriteDeadline(time.Now().Add(drainLimit))
	})()
	caller := newCaller(client, l.named, port == l.named.Ports.TLS)
	if caller.identify() != nil {
		return
	}
	conn, err := l.dial(caller, port)
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	server := &upstream{conn: conn}
	defer context.AfterFunc(l.ctx, server.drain)()
	go func() {
		// A server drops what it has yet to send when it sees the end, so it sees only an end that the client has made.
		if err := caller.copyTo(server); !errors.Is(err, os.ErrDeadlineExceeded) {
			_ = conn.CloseWrite()
		}
	}()
	_ = pass(client, server)
}

func pass(to io.Writer, from io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, bufferSize))
	return err
}

// upstream is the server's side of a connection. Once it drains, reading it fails when no more replies are to be expected.
type upstream struct {
	conn net.Conn

	mu sync.Mutex
	// owesReply is true from a request until the server next says anything.
	owesReply bool
	drainEnds time.Time
}

func (u *upstream) Write(request []byte) (int, error) {
	u.update(func() { u.owesReply = true })
	return u.conn.Write(request)
}

func (u *upstream) Read(reply []byte) (int, error) {
	u.update(func() {})
	n, err := u.conn.Read(reply)
	u.update(func() { u.owesReply = false })
	return n, err
}

func (u *upstream) drain() { u.update(func() { u.drainEnds = time.Now().Add(drainLimit) }) }

// update makes a change, and sets the deadline that follows from it.
func (u *upstream) update(change func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	change()
	if u.drainEnds.IsZero() {
		return
	}
	deadline := u.drainEnds
	if quiet := time.Now().Add(quietTime); !u.owesReply && quiet.Before(deadline) {
		deadline = quiet
	}
	_ = u.conn.SetReadDeadline(deadline)
}

func (l *leg) dial(from *caller, port int) (*net.TCPConn, error) {
	host := Loopback
	if !from.meansMember {
		select {
		case <-l.found:
			host = l.primary
		case <-l.ctx.Done():
			return nil, l.ctx.Err()
		}
	}
	conn, err := (&net.Dialer{Timeout: dialLimit}).DialContext(l.ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}
