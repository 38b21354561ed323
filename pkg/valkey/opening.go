package valkey

import (
	"bufio"
	"io"
)

// Opening is what a client says before it has logged in.
type Opening struct {
	// Ping is true for a PING, with which a replica starts.
	Ping bool
	// Username is the one that AUTH or HELLO names.
	Username string
}

// ReadOpening reads as much of a client's next command as shows whether it is an Opening. Anything else is the zero value,
// and only a failure to read is an error.
func ReadOpening(from *bufio.Reader) (Opening, error) {
	const mostWords, longestWord = 4, 64
	if mark, err := from.Peek(1); err != nil || mark[0] != '*' {
		return Opening{}, err
	}
	_, count, _, err := readHeader(from)
	var words Command
	for err == nil && int64(len(words)) < min(count, mostWords) {
		var length int64
		if _, length, _, err = readHeader(from); err != nil || length < 0 || length > longestWord {
			break
		}
		word := make([]byte, length+int64(len("\r\n")))
		_, err = io.ReadFull(from, word)
		words = append(words, word[:length])
	}
	switch {
	case words.Name() == "AUTH" && count == 3 && len(words) > 1:
		return Opening{Username: string(words[1])}, err
	case words.Name() == "HELLO" && words.Word(2) == "AUTH" && len(words) > 3:
		return Opening{Username: string(words[3])}, err
	}
	return Opening{Ping: words.Name() == "PING" && count == 1}, err
}
