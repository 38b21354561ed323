package valkey

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"time"
)

// Session is one connection. Unlike a Conn it never dials again and never repeats a command, so it can carry commands
// that must run exactly once. One goroutine may send while another receives.
type Session struct {
	socket net.Conn
	from   *bufio.Reader
	to     *bufio.Writer
}

const (
	sessionBuffer    = 64 << 10
	sessionDialLimit = 3 * time.Second
)

// Open connects and logs in. The session fails once the server has been silent for the limit.
func Open(ctx context.Context, target Target, silenceLimit time.Duration) (*Session, error) {
	dialer := &net.Dialer{Timeout: min(silenceLimit, sessionDialLimit), KeepAliveConfig: net.KeepAliveConfig{
		Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 3,
	}}
	socket, err := Connect(target).dial(ctx, "", dialer, nil)
	if err != nil {
		return nil, err
	}
	limited := impatient{socket, silenceLimit}
	s := &Session{socket: socket, from: bufio.NewReaderSize(limited, sessionBuffer), to: bufio.NewWriterSize(limited, sessionBuffer)}
	defer context.AfterFunc(ctx, s.Close)()
	switch {
	case target.Username != "":
		_, err = s.do("AUTH", target.Username, target.Password)
	case target.Password != "":
		_, err = s.do("AUTH", target.Password)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close ends the session, and whatever waits on it.
func (s *Session) Close() { _ = s.socket.Close() }

// impatient is a connection on which each read and write has a time limit of its own.
type impatient struct {
	net.Conn
	limit time.Duration
}

func (c impatient) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.limit)) // It fails only if the read does.
	return c.Conn.Read(p)
}

func (c impatient) Write(p []byte) (int, error) {
	const slowestPerSecond = 1 << 20
	_ = c.SetWriteDeadline(time.Now().Add(c.limit + time.Duration(len(p)/slowestPerSecond)*time.Second))
	return c.Conn.Write(p)
}

// Send queues a command. Flush sends what is queued.
func (s *Session) Send(command Command) { writeCommand(s.to, command) }

// Flush returns the first failure of any Send.
func (s *Session) Flush() error { return s.to.Flush() }

// Receive reads the next reply, and returns the server's refusal as a *ReplyError.
func (s *Session) Receive() error {
	_, err := s.receive()
	return err
}

func (s *Session) receive() (value, error) {
	v, err := readValue(s.from, 0)
	if err != nil {
		return v, err
	}
	return v, v.err
}

func (s *Session) do(words ...string) (value, error) { return s.run(NewCommand(words...)) }

func (s *Session) run(command Command) (v value, err error) {
	s.Send(command)
	if err = s.Flush(); err == nil {
		v, err = s.receive()
	}
	if err != nil {
		return v, fmt.Errorf("%s: %w", command.Name(), err) // Only the name: the arguments may hold a password.
	}
	return v, nil
}
