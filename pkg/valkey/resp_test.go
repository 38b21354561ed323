package valkey

import (
	"bufio"
	"bytes"
	"reflect"
	"testing"
)

func FuzzReadCommand(f *testing.F) {
	for _, seed := range []string{"*2\r\n$3\r\nDEL\r\n$0\r\n\r\n", "\n", "*-1\r\n", "*1\r\n$99999999999\r\nx", "*99999999999\r\n", "+OK\r\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		rest := bytes.NewReader(stream)
		from := bufio.NewReader(rest)
		command, size, err := ReadCommand(from)
		if err != nil {
			return
		}
		// Offsets are sums of these sizes.
		if taken := len(stream) - rest.Len() - from.Buffered(); size != int64(taken) {
			t.Fatalf("it took %d bytes, and says %d", taken, size)
		}
		var written bytes.Buffer
		to := bufio.NewWriter(&written)
		writeCommand(to, command)
		_ = to.Flush()
		again, _, err := ReadCommand(bufio.NewReader(&written))
		if err != nil || len(command) > 0 && !reflect.DeepEqual(again, command) {
			t.Fatalf("%q is read again as %q, %v", command, again, err)
		}
	})
}

func FuzzReadValue(f *testing.F) {
	for _, seed := range []string{"*2\r\n:1\r\n*1\r\n$-1\r\n", "-ERR no\r\n", "+", "$5\r\nab", "*99999999999\r\n\n\n"} {
		f.Add([]byte(seed))
	}
	var size func(value) int
	size = func(v value) int {
		total := len(v.text) + 1
		for _, item := range v.items {
			total += size(item)
		}
		return total
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		if v, err := readValue(bufio.NewReader(bytes.NewReader(stream)), 0); err == nil && size(v) > len(stream) {
			t.Fatalf("%d bytes make a value of %d", len(stream), size(v))
		}
	})
}

func FuzzParseNode(f *testing.F) {
	f.Add("role:master\r\nslave0:ip=::1,port=1,state=online\r\ndb0:keys=1\r\ndbx:keys=\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		if node := parseNode(text); node.IsPrimary && !bytes.Contains([]byte(text), []byte("master")) {
			t.Fatalf("%q is taken for a primary", text)
		}
	})
}
