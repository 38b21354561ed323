package valkey

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// ConfFile builds a valkey.conf or sentinel.conf. Every word is quoted, so no value can end its line or start a
// directive of its own.
type ConfFile struct{ text strings.Builder }

// Add appends one directive.
func (f *ConfFile) Add(words ...string) {
	for i, word := range words {
		if i > 0 {
			f.text.WriteByte(' ')
		}
		f.text.WriteByte('"')
		for _, b := range []byte(word) {
			if b < ' ' || b > '~' || b == '"' || b == '\\' {
				fmt.Fprintf(&f.text, `\x%02x`, b)
			} else {
				f.text.WriteByte(b)
			}
		}
		f.text.WriteByte('"')
	}
	f.text.WriteByte('\n')
}

// AddOptions appends one directive for each option. The server splits a value for the options that take several.
func (f *ConfFile) AddOptions(options map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(options)) {
		f.Add(name, options[name])
	}
}

// Comment appends a line that the server ignores.
func (f *ConfFile) Comment(text string) {
	f.text.WriteString("# ")
	f.Add(text)
}

// Bytes returns the file.
func (f *ConfFile) Bytes() []byte { return []byte(f.text.String()) }
