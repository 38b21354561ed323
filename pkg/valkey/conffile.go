package valkey

import (
	"fmt"
	"maps"
	"regexp"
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

// Complaint picks, from the output of a server that failed to start, the lines that say why.
func Complaint(output string) string {
	var reasons []string
	_, configError, isConfigError := strings.Cut(output, "*** FATAL CONFIG FILE ERROR")
	if isConfigError {
		for _, line := range strings.Split(configError, "\n")[1:] {
			if line != "" && !strings.HasPrefix(line, "Reading the configuration file") {
				reasons = append(reasons, strings.ReplaceAll(strings.TrimPrefix(line, ">>> "), `"`, ""))
			}
		}
		return strings.Join(reasons, ": ")
	}
	for line := range strings.Lines(output) {
		// '#' marks a warning. Those that shout WARNING are advice about the host, which every start prints.
		if _, warning, ok := strings.Cut(line, " # "); ok && !strings.HasPrefix(strings.ToUpper(warning), "WARNING") {
			reasons = append(reasons, strings.TrimSpace(warning))
		}
	}
	return strings.Join(reasons[max(0, len(reasons)-3):], "; ")
}

var syncWarning = regexp.MustCompile(`(?m) # (.*(?:PRIMARY|MASTER|(?:from|to|with) (?:the )?(?:primary|master)|SYNC).*)$`)

// SyncComplaint returns the last warning in a replica's output about its link to the primary, or "".
func SyncComplaint(output string) string {
	warnings := syncWarning.FindAllStringSubmatch(output, -1)
	if len(warnings) == 0 {
		return ""
	}
	return strings.TrimSpace(warnings[len(warnings)-1][1])
}

var panicLine = regexp.MustCompile(` # Guru Meditation: (.*)`)

// Panic returns the reason that a server gave for aborting, or "". A long crash report follows it.
func Panic(output string) string {
	if match := panicLine.FindStringSubmatch(output); match != nil {
		return match[1]
	}
	return ""
}

// ComplainsOfData reports whether the output of a server that failed to start blames the content of its data files,
// rather than, say, their permissions or a lack of memory.
func ComplainsOfData(output string) bool {
	return slices.ContainsFunc([]string{
		"Bad file format reading the append only file", "Unexpected end of file reading the append only file",
		"Error reading the RDB base file", "Error reading the RDB preamble",
		"FATAL AOF MANIFEST FILE ERROR", "doesn't exist: No such file", "stat: No such file",
		"the truncated file is not the last file",
		"Wrong signature trying to load DB", "Short read or OOM loading DB", "Internal error in RDB reading",
		"Wrong RDB checksum", "corrupted cluster config file",
	}, func(phrase string) bool { return strings.Contains(output, phrase) })
}
