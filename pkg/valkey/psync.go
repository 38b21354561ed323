package valkey

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// ErrCannotContinue is for a server that no longer has the writes after an offset, or never had them.
var ErrCannotContinue = errors.New("the server offers only a full copy")

// Continue turns the session into the replication stream after an offset, and returns the stream's present ID.
func (s *Session) Continue(version protocol.ServerVersion, stream string, offset int64) (string, error) {
	reply, err := s.psync(version, stream, offset+1)
	switch {
	case err != nil:
		return "", err
	case reply[0] != "+CONTINUE":
		return "", ErrCannotContinue
	case len(reply) > 1:
		return reply[1], nil
	}
	return stream, nil
}

// FullSync writes a snapshot, and turns the session into the replication stream after it. It returns where that starts.
func (s *Session) FullSync(version protocol.ServerVersion, snapshot io.Writer) (stream string, offset int64, err error) {
	reply, err := s.psync(version, "?", -1)
	if err != nil {
		return "", 0, err
	}
	if len(reply) == 3 && reply[0] == "+FULLRESYNC" {
		offset, err = strconv.ParseInt(reply[2], 10, 64)
	}
	if len(reply) != 3 || err != nil {
		return "", 0, fmt.Errorf("%w: PSYNC is answered with %q", ErrProtocol, reply)
	}
	announcement, err := s.nextLine()
	if err != nil {
		return "", 0, err
	}
	if err = readSnapshot(snapshot, s.from, announcement); err == nil && strings.HasPrefix(announcement, "$EOF:") {
		_, err = s.from.Discard(s.from.Buffered()) // It ends with the mark: the server sends no more until it is acknowledged.
	}
	return reply[1], offset, err
}

func (s *Session) psync(version protocol.ServerVersion, stream string, from int64) ([]string, error) {
	// With no port of its own the follower cannot be promoted. Under one address it makes one entry in a Sentinel's list,
	// however often its pod is replaced.
	greetings := [][]string{{"REPLCONF", "capa", "eof", "capa", "psync2"}, {"REPLCONF", "ip-address", "127.0.0.1"}}
	if version != "" {
		greetings = append(greetings, []string{"REPLCONF", "version", string(version)}) // See Snapshot.
	}
	for i, greeting := range greetings {
		// Valkey 7 does not know the last.
		if _, err := s.do(greeting...); err != nil && (i == 0 || !isReply(err)) {
			return nil, err
		}
	}
	s.Send(NewCommand("PSYNC", stream, strconv.FormatInt(from, 10)))
	if err := s.Flush(); err != nil {
		return nil, err
	}
	line, err := s.nextLine()
	if err != nil {
		return nil, fmt.Errorf("PSYNC: %w", err)
	}
	return strings.Fields(line), nil
}

func isReply(err error) bool {
	_, is := errors.AsType[*ReplyError](err)
	return is
}

// nextLine passes over the empty lines that a server sends until it can fork.
func (s *Session) nextLine() (string, error) {
	for {
		line, err := s.from.ReadString('\n')
		switch line = strings.TrimSpace(line); {
		case err != nil:
			return "", err
		case strings.HasPrefix(line, "-"):
			return "", &ReplyError{Text: line[1:]}
		case line != "":
			return line, nil
		}
	}
}

// Read reads the replication stream.
func (s *Session) Read(p []byte) (int, error) { return s.from.Read(p) }

// Acknowledge tells the server how far its stream has been received.
func (s *Session) Acknowledge(offset int64) error {
	s.Send(NewCommand("REPLCONF", "ACK", strconv.FormatInt(offset, 10)))
	return s.Flush()
}

// StreamDatabase returns the database that is selected where the stream after a snapshot begins. A replica passes its
// primary's stream on as it is, with no SELECT of its own.
func StreamDatabase(snapshotStart []byte) int {
	return int(parseAux(snapshotStart[min(signatureSize, len(snapshotStart)):]).number("repl-stream-db"))
}
