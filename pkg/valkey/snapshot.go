package valkey

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	snapshotBuffer = 256 << 10
	endMarkSize    = 40
)

// Snapshot has a server fork and writes its data in RDB format. It succeeds only if the whole snapshot has come.
//
// While the server waits for its turn to fork, each sign of life from it is passed on as an empty write.
//
// It speaks the replication handshake, which no client library does.
func Snapshot(ctx context.Context, target Target, version protocol.ServerVersion, to io.Writer) error {
	conn, err := Connect(target).dial(ctx, "", &net.Dialer{Timeout: 5 * time.Second}, nil)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	// Without the version, Valkey 9 falls back on a format that cannot hold the expiry of a hash's field.
	handshake := [][]string{
		{"AUTH", target.Username, target.Password},
		{"REPLCONF", "capa", "eof"}, {"REPLCONF", "rdb-only", "1"}, {"REPLCONF", "version", string(version)},
		// Sentinel never forgets a client that it has seen sync. Under one address, all backups make one entry.
		{"REPLCONF", "ip-address", "127.0.0.1"},
		{"SYNC"},
	}
	from := bufio.NewReaderSize(conn, snapshotBuffer)
	var reply string
	for _, command := range handshake {
		if reply, err = exchange(conn, from, command, func() { _, _ = to.Write(nil) }); err != nil {
			return fmt.Errorf("%s: %w", command[0], err)
		}
	}
	return readSnapshot(to, from, reply)
}

// exchange sends a command and returns the first line of its reply.
func exchange(to io.Writer, from *bufio.Reader, command []string, alive func()) (string, error) {
	request := fmt.Appendf(nil, "*%d\r\n", len(command))
	for _, word := range command {
		request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(word), word)
	}
	if _, err := to.Write(request); err != nil {
		return "", err
	}
	for {
		line, err := from.ReadString('\n')
		switch line = strings.TrimSpace(line); {
		case err != nil:
			return "", err
		case strings.HasPrefix(line, "-"):
			return "", &ReplyError{Text: line[1:]}
		case line != "":
			return line, nil
		}
		alive() // Empty lines keep the connection open until the server can fork.
	}
}

// readSnapshot copies a payload that was announced by its length, or by a mark that will end it.
func readSnapshot(to io.Writer, from *bufio.Reader, announcement string) error {
	if mark, ok := strings.CutPrefix(announcement, "$EOF:"); ok && len(mark) == endMarkSize {
		return copyUntil(to, from, []byte(mark))
	}
	size, err := strconv.ParseInt(strings.TrimPrefix(announcement, "$"), 10, 64)
	if err != nil {
		return fmt.Errorf("the server announced its snapshot with %q", announcement)
	}
	if _, err = io.CopyN(to, from, size); errors.Is(err, io.EOF) {
		return errCutShort
	}
	return err
}

var errCutShort = errors.New("the server closed the connection before the snapshot's end")

// copyUntil always holds the last bytes back, since they may be the mark.
func copyUntil(to io.Writer, from *bufio.Reader, mark []byte) error {
	for {
		if _, err := from.Peek(len(mark) + 1); errors.Is(err, io.EOF) {
			return errCutShort
		} else if err != nil {
			return err
		}
		held, _ := from.Peek(from.Buffered()) // What is buffered can be had.
		written, err := to.Write(held[:len(held)-len(mark)])
		if err != nil || bytes.HasSuffix(held, mark) {
			return err
		}
		_, _ = from.Discard(written) // As above.
	}
}
