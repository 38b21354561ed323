package valkey

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
)

// portPattern matches a port where a Sentinel's replies and events have one: alone, after a host and a space, or after a colon.
var portPattern = regexp.MustCompile(`(?:^|[ :])([0-9]{4,5})(?:$|[ ,\r])`)

// TranslatePorts copies a Sentinel's replies, in either version of the protocol, with some ports replaced by others. It ends
// when either side does.
func TranslatePorts(to io.Writer, from io.Reader, replacements func() map[int]int) error {
	in, out := bufio.NewReader(from), bufio.NewWriter(to)
	for {
		line, err := in.ReadBytes('\n')
		if err != nil {
			return err
		}
		// Lists and maps only count their items, so strings are all that need be understood.
		if length, err := strconv.ParseInt(string(bytes.TrimSpace(line[1:])), 10, 64); err == nil && length >= 0 && (line[0] == '$' || line[0] == '=') {
			text, err := readBulk(in, length)
			if err != nil {
				return err
			}
			text = replacePorts(text, replacements())
			line = fmt.Appendf(nil, "%c%d\r\n%s\r\n", line[0], len(text), text)
		}
		_, _ = out.Write(line) // Flush returns the error.
		if in.Buffered() > 0 {
			continue
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
}

func replacePorts(text []byte, replacements map[int]int) []byte {
	for _, match := range slices.Backward(portPattern.FindAllSubmatchIndex(text, -1)) {
		from, to := match[2], match[3]
		number, _ := strconv.Atoi(string(text[from:to])) // It is digits.
		if other, found := replacements[number]; found {
			text = slices.Replace(text, from, to, []byte(strconv.Itoa(other))...)
		}
	}
	return text
}
