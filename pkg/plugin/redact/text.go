// Package redact takes secrets out of objects and text. It is pure.
//
// Two defences overlap. In an object, a field that people fill freely loses its value unless it is known to be
// harmless. In all text, known secrets and whatever has the shape of one are replaced.
package redact

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Mask stands where something was taken out.
const Mask = "REDACTED"

// shortest is the length below which a value is more likely to occur by chance than as itself. No password that
// Valkeeper accepts is so short.
const shortest = 6

// Redactor remembers secrets, in order to find them again in text. It is not safe for concurrent use.
type Redactor struct {
	public   []string
	secrets  map[string]bool
	replacer *strings.Replacer
}

// New returns a redactor that never takes one of the public words, such as the instance's name, for a secret.
func New(public ...string) *Redactor { return &Redactor{public: public, secrets: map[string]bool{}} }

// publicKeys are the keys of Valkeeper's Secrets that hold nothing secret.
var publicKeys = []string{"type", "host", "port", "username", "sentinelHost", "sentinelPort", "sentinelGroup", "ca.crt", "tls.crt", "rotated", "staged"}

// LearnSecret remembers the data of a Secret.
func (r *Redactor) LearnSecret(data map[string][]byte) {
	for key, value := range data {
		if slices.Contains(publicKeys, key) {
			continue
		}
		r.learn(string(value))
		for line := range strings.Lines(string(value)) {
			if !strings.HasPrefix(line, "-----") { // The bounds of a PEM block are how Text finds one.
				r.learn(line)
			}
		}
	}
}

// learn remembers a value in each form in which a program is likely to print it.
func (r *Redactor) learn(value string) {
	trimmed := strings.TrimSpace(value)
	if len(trimmed) < shortest || slices.Contains(r.public, trimmed) {
		return
	}
	quoted, _ := json.Marshal(trimmed) // A string always encodes.
	for _, form := range []string{
		trimmed, string(quoted[1 : len(quoted)-1]), strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(trimmed),
		url.QueryEscape(trimmed), url.User(trimmed).String(),
		base64.RawStdEncoding.EncodeToString([]byte(value)), base64.RawStdEncoding.EncodeToString([]byte(trimmed)),
	} {
		r.secrets[form] = true
	}
	r.replacer = nil
}

var shapes = []struct {
	pattern     *regexp.Regexp
	replacement string
}{
	{regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)`), Mask},
	// The account in a URL.
	{regexp.MustCompile(`(\w://)[^/\s"]+@`), "${1}" + Mask + "@"},
	// An assignment or a flag with a telling name.
	{regexp.MustCompile(`(?i)((?:password|passwd|pass|secret|token|auth|key|signature|credential)\\?"?(?:=|:\\?")\\?"?)[^\s"&\\]+`), "${1}" + Mask},
	{regexp.MustCompile(`(?i)((?:(?:^|\s)passw(?:or)?d:|--password|--pass|--token|requirepass|masterauth|primaryauth|\bbearer) +)\S+`), "${1}" + Mask},
	// A line of configuration that a server refused, which may be from a spec that has since been corrected.
	{regexp.MustCompile(`((?:>>> |spec\.modules: |cannot start: |^|"problem":")'[^\s']+ ).*'`), "${1}" + Mask + "'"},
	// The command that a server was running when it crashed.
	{regexp.MustCompile(`(argv\[[1-9][0-9]*\]: ).*`), "${1}" + Mask},
	// A password's hash, or an internal password. The digest of an image or a container follows ':' or '/'.
	{regexp.MustCompile(`(^|[^0-9A-Za-z:/])[0-9a-f]{64}\b`), "${1}" + Mask},
}

// Text returns text without the secrets that have been learnt, and without anything that looks like one.
func (r *Redactor) Text(text string) string {
	if r.replacer == nil {
		var pairs []string
		// Longest first, or a secret that starts with another would keep its end.
		for _, secret := range slices.SortedFunc(maps.Keys(r.secrets), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
			pairs = append(pairs, secret, Mask)
		}
		r.replacer = strings.NewReplacer(pairs...)
	}
	text = r.replacer.Replace(text)
	for _, shape := range shapes {
		text = shape.pattern.ReplaceAllString(text, shape.replacement)
	}
	return text
}
