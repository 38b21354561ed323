package valkey

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// Command is a command's name and arguments.
type Command [][]byte

// NewCommand makes a command of words.
func NewCommand(words ...string) Command {
	command := make(Command, len(words))
	for i, word := range words {
		command[i] = []byte(word)
	}
	return command
}

// Name returns the first word in upper case.
func (c Command) Name() string { return c.Word(0) }

// Word returns a word in upper case, or "" beyond the last. It is for the words of a command's syntax.
func (c Command) Word(i int) string {
	const longestKeyword = 64
	if i >= len(c) {
		return ""
	}
	return strings.ToUpper(string(c[i][:min(len(c[i]), longestKeyword)]))
}

// Size returns about how much memory the command takes.
func (c Command) Size() int {
	const perWord = 32
	size := perWord * len(c)
	for _, word := range c {
		size += len(word)
	}
	return size
}

// ErrProtocol is for bytes that no server sends.
var ErrProtocol = errors.New("the server does not speak the protocol of Redis")

// ReadCommand reads one command of a replication stream, and returns how many bytes it took. An empty line is an empty
// command.
func ReadCommand(from *bufio.Reader) (Command, int64, error) {
	kind, count, size, err := readHeader(from)
	if err != nil || kind == 0 {
		return nil, size, err
	} else if kind != '*' || count < 0 {
		return nil, 0, fmt.Errorf("%w: a command starts with %q", ErrProtocol, kind)
	}
	command := make(Command, 0, min(count, 1024))
	for range count {
		kind, length, header, err := readHeader(from)
		if err != nil {
			return nil, 0, err
		} else if kind != '$' || length < 0 {
			return nil, 0, fmt.Errorf("%w: an argument starts with %q", ErrProtocol, kind)
		}
		word, err := readBulk(from, length)
		if err != nil {
			return nil, 0, err
		}
		command, size = append(command, word), size+header+length+2
	}
	return command, size, nil
}

// readHeader reads a line that holds a mark and a number. The mark of an empty line is zero.
func readHeader(from *bufio.Reader) (kind byte, number, size int64, err error) {
	line, err := from.ReadSlice('\n')
	if err != nil {
		return 0, 0, 0, err
	}
	size, line = int64(len(line)), bytes.TrimRight(line, "\r\n")
	if len(line) == 0 {
		return 0, 0, size, nil
	}
	if number, err = strconv.ParseInt(string(line[1:]), 10, 64); err != nil || line[0] == 0 {
		return 0, 0, 0, fmt.Errorf("%w: a line holds no length", ErrProtocol)
	}
	return line[0], number, size, nil
}

// readBulk takes memory as the bytes come, so that a wrong length costs little.
func readBulk(from *bufio.Reader, length int64) ([]byte, error) {
	const firstStep, growth = 1 << 20, 8
	word := []byte{}
	for had := int64(0); had < length; had = int64(len(word)) {
		step := int(min(length-had, max(firstStep, growth*had)))
		word = slices.Grow(word, step)[:len(word)+step]
		if _, err := io.ReadFull(from, word[had:]); err != nil {
			return nil, err
		}
	}
	_, err := from.Discard(len("\r\n"))
	return word, err
}

// value is a reply in RESP2.
type value struct {
	text   []byte
	number int64
	items  []value
	err    error
}

// item returns an item of a list, or zero beyond the last.
func (v value) item(i int) value {
	if i >= len(v.items) {
		return value{}
	}
	return v.items[i]
}

func (v value) String() string { return string(v.text) }

const deepestReply = 16

func readValue(from *bufio.Reader, depth int) (v value, err error) {
	mark, err := from.Peek(1)
	if err != nil {
		return v, err
	}
	if kind := mark[0]; kind == '+' || kind == '-' {
		line, err := from.ReadBytes('\n')
		if v.text = bytes.TrimRight(line[1:], "\r\n"); kind == '-' {
			v.err = &ReplyError{Text: v.String()}
		}
		return v, err
	}
	kind, number, _, err := readHeader(from)
	switch {
	case err != nil:
	case kind == ':':
		v.number = number
	case kind == '$' && number >= 0:
		v.text, err = readBulk(from, number)
	case kind == '*' && depth < deepestReply:
		for ; number > 0 && err == nil; number-- {
			var item value
			item, err = readValue(from, depth+1)
			v.items = append(v.items, item)
		}
	case kind != '$':
		err = fmt.Errorf("%w: a reply starts with %q", ErrProtocol, kind)
	}
	return v, err
}

// writeCommand leaves any error in the writer, whose Flush returns it.
func writeCommand(to *bufio.Writer, command Command) {
	header := func(kind byte, number int) {
		line := strconv.AppendInt(append(to.AvailableBuffer(), kind), int64(number), 10)
		_, _ = to.Write(append(line, '\r', '\n'))
	}
	header('*', len(command))
	for _, word := range command {
		header('$', len(word))
		_, _ = to.Write(word)
		_, _ = to.WriteString("\r\n")
	}
}
