// Package acl turns what users write into server accounts. It is pure.
//
// It allows only the kinds of rule that it knows. Only a server can tell whether a command or category exists, since
// that depends on its version and modules.
package acl

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// RuleError names the token that makes a user's rules unusable.
type RuleError struct{ Token, Problem string }

func (e *RuleError) Error() string { return fmt.Sprintf("spec.aclRules: %q %s", e.Token, e.Problem) }

// Rules are a user's rights.
type Rules struct {
	// Words are arguments for ACL SETUSER. A selector is one word.
	Words []string
	// Named are the commands granted by name to a user that may not administer. A server must confirm that none is
	// administrative.
	Named []string
}

// connecting lists the commands that client libraries send to connect, and to discover a cluster or a primary.
var connecting = []string{
	"ping", "role", "command", "readonly", "asking", "client|setinfo", "client|setname",
	"cluster|slots", "cluster|shards", "cluster|nodes", "cluster|info",
}

var keywords = []string{"allkeys", "allchannels", "allcommands", "nocommands", "resetkeys", "resetchannels", "alldbs", "resetdbs"}

const noAdmin = "-@admin"

// Parse validates rules and completes them. Without admin, it removes every administrative command from the account and
// from each selector. It also grants the commands that clients need to connect, unless a rule denies one by name.
func Parse(text string, admin bool) (Rules, error) {
	var rules Rules
	var selector []string
	inSelector := false
	// YAML's folded style ends with a line break. Any other is refused below, as part of a token.
	for _, token := range strings.FieldsFunc(strings.TrimRight(text, " \n"), func(r rune) bool { return r == ' ' }) {
		rule, closes := token, false
		if !inSelector {
			rule, inSelector = strings.CutPrefix(rule, "(")
		}
		if inSelector {
			rule, closes = strings.CutSuffix(rule, ")")
		}
		if problem := validateRule(rule, inSelector, admin); problem != "" {
			return Rules{}, &RuleError{redacted(token), problem}
		}
		if !admin {
			rules.Named = append(rules.Named, namedCommands(rule)...)
		}
		switch {
		case !inSelector:
			rules.Words = append(rules.Words, rule)
		case rule != "":
			selector = append(selector, rule)
		}
		if closes {
			if !admin {
				selector = append(selector, noAdmin)
			}
			rules.Words = append(rules.Words, "("+strings.Join(selector, " ")+")")
			selector, inSelector = nil, false
		}
	}
	if inSelector {
		return Rules{}, &RuleError{"(" + strings.Join(selector, " "), "opens a selector that is never closed: add )"}
	}
	rules.Words = complete(rules.Words, admin)
	return rules, nil
}

// redacted cuts a token off where a password may begin, since the error ends up in a status, an Event and the log.
func redacted(token string) string {
	start := len(token) - len(strings.TrimPrefix(token, "("))
	for i, r := range token {
		if unicode.IsControl(r) || i == start && strings.ContainsRune("><#!", r) {
			return token[:i] + string(r) + "..."
		}
	}
	return token
}

func complete(words []string, admin bool) []string {
	completed := slices.Clone(words)
	if !admin {
		completed = append(completed, noAdmin)
	}
	for _, command := range connecting {
		if !slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(word, "-"+command) }) {
			completed = append(completed, "+"+command)
		}
	}
	return completed
}

// validateRule returns what is wrong with one rule, or "" if it is valid.
func validateRule(rule string, inSelector, admin bool) string {
	lower := strings.ToLower(rule)
	switch {
	case rule == "":
		return ""
	case strings.ContainsAny(rule[:1], "><#!") || lower == "nopass" || lower == "resetpass":
		return "would change the password: use spec.passwordSecrets"
	case strings.ContainsFunc(rule, unicode.IsControl):
		return "holds a line break or another control character: write the rules on one line"
	case lower == "on" || lower == "off" || lower == "reset":
		return "would switch the account on or off: remove it, and delete the user to revoke the account"
	case inSelector && strings.ContainsAny(rule, `"'`):
		return "holds a quote, which the server would interpret inside a selector: match it with ? instead"
	case lower == "+@admin" && !admin:
		return "grants administration: remove it, or set admin: true"
	case strings.ContainsAny(rule[:1], "+-~%&") || strings.HasPrefix(lower, "db=") || slices.Contains(keywords, lower):
		return ""
	case lower == "clearselectors" && !inSelector:
		return ""
	}
	return "is not a rule: rules start with +, -, ~, %, & or ("
}

// namedCommands returns the commands that a rule names. For "+debug|sleep" they are "debug|sleep" and "debug".
func namedCommands(rule string) []string {
	command, grants := strings.CutPrefix(strings.ToLower(rule), "+")
	if !grants || strings.HasPrefix(command, "@") || slices.Contains(connecting, command) {
		return nil
	}
	if container, _, hasSubcommand := strings.Cut(command, "|"); hasSubcommand {
		return []string{container, command}
	}
	return []string{command}
}
