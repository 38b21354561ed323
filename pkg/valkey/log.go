package valkey

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// structuredLine matches a line of log-format json or logfmt. The latter does not escape its message.
var structuredLine = regexp.MustCompile(`(?m)^(?:\{"pid":.*"level":"(\w+)","message":(".*")\}|pid=.* level=(\w+) message=(".*"))$`)

// legacyFormat returns a server's output with its warnings marked as the default log-format marks them.
func legacyFormat(output string) string {
	return structuredLine.ReplaceAllStringFunc(output, func(line string) string {
		parts := structuredLine.FindStringSubmatch(line)
		level, quoted := parts[1]+parts[3], parts[2]+parts[4]
		if level != "warning" {
			return ""
		}
		message, err := strconv.Unquote(quoted)
		if err != nil {
			message = quoted[1 : len(quoted)-1]
		}
		return " # " + message
	})
}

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
	for line := range strings.Lines(legacyFormat(output)) {
		// '#' marks a warning. Those that shout WARNING are advice about the host, which every start prints.
		if _, warning, ok := strings.Cut(line, " # "); ok && !strings.HasPrefix(strings.ToUpper(warning), "WARNING") {
			reasons = append(reasons, strings.TrimSpace(warning))
		}
	}
	return strings.Join(reasons[max(0, len(reasons)-3):], "; ")
}

var refusedOption = regexp.MustCompile(`^'([a-z0-9._-]+)[ ']`)

// RefusedOption returns the option that a Complaint is about, or "".
func RefusedOption(complaint string) string {
	if match := refusedOption.FindStringSubmatch(complaint); match != nil {
		return match[1]
	}
	return ""
}

var syncWarning = regexp.MustCompile(`(?m) # (.*(?:PRIMARY|MASTER|(?:from|to|with) (?:the )?(?:primary|master)|SYNC).*)$`)

// SyncComplaint returns the last warning in a replica's output about its link to the primary, or "".
func SyncComplaint(output string) string {
	warnings := syncWarning.FindAllStringSubmatch(legacyFormat(output), -1)
	if len(warnings) == 0 {
		return ""
	}
	return strings.TrimSpace(warnings[len(warnings)-1][1])
}

var panicLine = regexp.MustCompile(` # Guru Meditation: (.*)`)

// Panic returns the reason that a server gave for aborting, or "". A long crash report follows it.
func Panic(output string) string {
	if match := panicLine.FindStringSubmatch(legacyFormat(output)); match != nil {
		return match[1]
	}
	return ""
}

var missingModule = regexp.MustCompile(`no matching module (?:type )?'[^']*'`)

// MissingModule returns the words in which a server says that its snapshot needs a module that is not loaded, or "".
func MissingModule(output string) string { return missingModule.FindString(output) }

// NeedsModuleType reports whether a server says that it has no module for the type of that name.
func NeedsModuleType(output, name string) bool {
	return strings.HasSuffix(MissingModule(output), "'"+name+"'")
}

var tooFewDatabases = regexp.MustCompile(`configured to handle more than \d+ databases`)

// NeedsDatabases reports whether a server says that its snapshot has keys in a database that it does not have.
func NeedsDatabases(output string) bool { return tooFewDatabases.MatchString(output) }

// ComplainsOfData reports whether the output of a server that failed to start blames the content of its data files,
// rather than, say, their permissions, a module or a lack of memory.
func ComplainsOfData(output string) bool {
	return MissingModule(output) == "" && slices.ContainsFunc([]string{
		"Bad file format reading the append only file", "Unexpected end of file reading the append only file",
		"Error reading the RDB base file", "Error reading the RDB preamble",
		"FATAL AOF MANIFEST FILE ERROR", "doesn't exist: No such file", "stat: No such file",
		"the truncated file is not the last file",
		"Wrong signature trying to load DB", "Short read or OOM loading DB", "Internal error in RDB reading",
		"Wrong RDB checksum", "corrupted cluster config file",
	}, func(phrase string) bool { return strings.Contains(output, phrase) })
}
