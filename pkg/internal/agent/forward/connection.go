package forward

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strconv"
	"time"
)

// serve takes no request once the leg has ended, and still delivers the replies to those that it has passed on. So a client
// that repeats what got no reply repeats nothing that was run.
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
	server, err := l.dial(caller, port)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	defer context.AfterFunc(l.ctx, func() { _ = server.SetDeadline(time.Now().Add(drainLimit)) })()
	go func() {
		_ = caller.copyTo(server) // However it ends, the server closes once it has answered.
		_ = server.CloseWrite()
	}()
	if caller.secure {
		_ = copyRecords(client, server, func() bool { return l.ctx.Err() != nil })
	} else {
		_, _ = io.Copy(client, server)
	}
}

// copyRecords copies a server's side of TLS. The server takes the end of forwarding for a broken message, and its alert would
// reach the client as an error that is not retried. So alerts are left out once it has ended.
func copyRecords(to io.Writer, from io.Reader, hasEnded func() bool) error {
	// TLS 1.3 disguises an alert as data, but no reply is as short.
	const headerSize, alert, disguisedAlertSize = 5, 21, 19
	records := bufio.NewReader(from)
	var record []byte
	for {
		header, err := records.Peek(headerSize)
		if err != nil {
			return err
		}
		size := int(binary.BigEndian.Uint16(header[3:]))
		record = slices.Grow(record[:0], headerSize+size)[:headerSize+size]
		if _, err := io.ReadFull(records, record); err != nil {
			return err
		}
		if hasEnded() && (record[0] == alert || size == disguisedAlertSize) {
			return nil
		}
		if _, err := to.Write(record); err != nil {
			return err
		}
	}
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
