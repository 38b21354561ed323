package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// longestSync is within the time that the tests wait for the answer to a call.
const longestSync = 55 * time.Second

// timeSync asks a server without TLS for a diskless snapshot, and reads it as fast as it comes.
func timeSync(_ context.Context, target wire.Target) (time.Duration, error) {
	conn, err := net.DialTimeout("tcp", target.Address, commandTimeout)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	start, replies := time.Now(), bufio.NewReader(conn)
	if err := conn.SetDeadline(start.Add(longestSync)); err != nil {
		return 0, err
	}
	for _, command := range [][]string{
		{"AUTH", target.Username, string(target.Password)},
		{"REPLCONF", "capa", "eof", "rdb-only", "1"},
	} {
		if _, err := exchange(conn, replies, "+OK", command...); err != nil {
			return 0, err
		}
	}
	mark, err := exchange(conn, replies, "$EOF:", "SYNC")
	if err != nil {
		return 0, err
	}

	buffer, kept := make([]byte, 1<<20), 0
	for !bytes.Equal(buffer[:kept], []byte(mark)) {
		n, err := replies.Read(buffer[kept:])
		if err != nil {
			return 0, fmt.Errorf("read the snapshot: %w", err)
		}
		kept = copy(buffer, buffer[max(0, kept+n-len(mark)):kept+n])
	}
	return time.Since(start), nil
}

// exchange sends a command, and returns what follows the prefix in the first line of the reply that is not empty.
func exchange(conn net.Conn, replies *bufio.Reader, prefix string, command ...string) (string, error) {
	request := fmt.Appendf(nil, "*%d\r\n", len(command))
	for _, word := range command {
		request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(word), word)
	}
	if _, err := conn.Write(request); err != nil {
		return "", err
	}
	for {
		line, err := replies.ReadString('\n')
		if err != nil {
			return "", fmt.Errorf("%s: %w", command[0], err)
		}
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		rest, found := strings.CutPrefix(line, prefix)
		if !found {
			return "", fmt.Errorf("%s: %s", command[0], line)
		}
		return rest, nil
	}
}
