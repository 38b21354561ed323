package forward

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// A Sentinel or a replica must never reach the successor under this member's address. A Sentinel would take the old primary
// for alive, and its order to follow the new one would make that a replica of itself. They are known by Valkeeper's own
// accounts. Under TLS, which is passed on unopened, they are known by naming this member or no host at all.

var (
	errMeansMember = errors.New("the caller means this member, and not the primary")
	errHelloRead   = errors.New("only the hello is read")
)

// caller is the client's side of a connection.
type caller struct {
	conn   net.Conn
	route  Route
	secure bool
	// read holds what has been taken from conn and not passed on.
	read     bytes.Buffer
	commands *bufio.Reader

	// meansMember is true if it wants the pod's own server. hasPinged is true while it has yet to show that.
	meansMember, hasPinged bool
}

func newCaller(conn net.Conn, route Route, secure bool) *caller {
	const longestLine = 256
	c := &caller{conn: conn, route: route, secure: secure}
	c.commands = bufio.NewReaderSize(io.TeeReader(conn, &c.read), longestLine)
	return c
}

// identify reads the next thing that the caller says.
func (c *caller) identify() error {
	if !c.secure {
		opening, err := valkey.ReadOpening(c.commands)
		c.meansMember, c.hasPinged = protocol.IsInternalAccount(opening.Username), opening.Ping
		return err
	}
	err := tls.Server(listenOnly{c.conn, c.commands}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		firstLabel, _, _ := strings.Cut(hello.ServerName, ".")
		c.meansMember = hello.ServerName == "" || hello.ServerName == c.route.Host || firstLabel == c.route.Pod
		return nil, errHelloRead
	}}).Handshake()
	if errors.Is(err, errHelloRead) {
		return nil
	}
	return err
}

// copyTo passes on all that the caller says, unless it turns out to be a replica. That pings before it logs in.
func (c *caller) copyTo(server io.Writer) error {
	for c.hasPinged {
		if _, err := server.Write(c.read.Next(c.read.Len() - c.commands.Buffered())); err != nil {
			return err
		}
		if err := c.identify(); err != nil {
			return err
		}
		if c.meansMember {
			return errMeansMember
		}
	}
	if _, err := c.read.WriteTo(server); err != nil {
		return err
	}
	return pass(server, c.conn)
}

// listenOnly keeps a handshake from answering.
type listenOnly struct {
	net.Conn
	from io.Reader
}

func (l listenOnly) Read(p []byte) (int, error) { return l.from.Read(p) }

func (listenOnly) Write([]byte) (int, error) { return 0, errHelloRead }
