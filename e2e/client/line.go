package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// lineTimeout bounds a dial or a command.
const lineTimeout = time.Second

// line is one connection to one known server process. go-redis would swap the connection, and so perhaps the server,
// after some errors.
type line struct {
	net.Conn
	replies *bufio.Reader
	runID   string
}

// refusal is an error that the server sent, which leaves the line usable.
type refusal string

func (r refusal) Error() string { return string(r) }

func dialLine(address string, login wire.Target) (*line, error) {
	conn, err := net.DialTimeout("tcp", address, lineTimeout)
	if err != nil {
		return nil, err
	}
	l := &line{Conn: conn, replies: bufio.NewReader(conn)}
	if _, err := l.do("AUTH", login.Username, string(login.Password)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	info, err := l.do("INFO", "server")
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	_, rest, _ := strings.Cut(info, "run_id:")
	l.runID, _, _ = strings.Cut(rest, "\r\n")
	return l, nil
}

// do runs a command whose reply is a string or a number.
func (l *line) do(args ...string) (string, error) {
	request := fmt.Appendf(nil, "*%d\r\n", len(args))
	for _, arg := range args {
		request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(arg), arg)
	}
	if err := l.SetDeadline(time.Now().Add(lineTimeout)); err != nil {
		return "", err
	}
	if _, err := l.Write(request); err != nil {
		return "", err
	}
	reply, err := l.replies.ReadString('\n')
	if err != nil {
		return "", err
	}
	text := strings.TrimSpace(reply[1:])
	switch reply[0] {
	case '+', ':':
		return text, nil
	case '-':
		return "", refusal(text)
	case '$':
		if size, err := strconv.Atoi(text); err == nil && size >= 0 {
			body := make([]byte, size+len("\r\n"))
			_, err := io.ReadFull(l.replies, body)
			return string(body[:size]), err
		}
	}
	return "", fmt.Errorf("unexpected reply %q", reply)
}
