package acl

import (
	"slices"
	"strings"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Concern is something in valid rules that their author is unlikely to have meant. The zero value is none.
type Concern struct{ Reason, Message string }

// erasers are the commands that empty or exchange whole databases, whatever the key patterns, with their categories.
var erasers = []struct {
	command    string
	categories []string
}{
	{"flushall", []string{"@all", "@keyspace", "@write", "@dangerous", "@slow"}},
	{"flushdb", []string{"@all", "@keyspace", "@write", "@dangerous", "@slow"}},
	{"swapdb", []string{"@all", "@keyspace", "@write", "@dangerous", "@fast"}},
}

// keyless are grants that open no key. Any other is taken to, since only a server knows every command.
var keyless = slices.Concat(connecting, diagnostics, strings.Fields(`@admin @connection @pubsub flushall flushdb swapdb
	publish subscribe psubscribe unsubscribe punsubscribe time dbsize client cluster config`))

// Review returns the graver of the concerns about a user's completed rules.
func Review(preset api.Preset, rules Rules) Concern {
	var erases []string
	reachesKeys, writesEveryKey := false, false
	for _, selector := range selectorsOf(rules.Words) {
		r := rightsOf(selector)
		erases = append(erases, r.erasers...)
		reachesKeys, writesEveryKey = reachesKeys || r.replicates || r.someKeys && r.keyCommands, writesEveryKey || r.writesEveryKey
	}
	slices.Sort(erases)
	erases = slices.Compact(erases)
	switch {
	case len(erases) > 0 && !writesEveryKey:
		return Concern{api.ReasonFlushesOtherKeys, "it can erase keys outside its patterns with " + strings.ToUpper(strings.Join(erases, ", ")) +
			`: use preset: Application and only key patterns, or end spec.aclRules with "-` + strings.Join(erases, " -") + `"`}
	case reachesKeys || preset == api.PresetMonitoring:
		return Concern{}
	case preset != "":
		return Concern{api.ReasonNoKeys, `it can reach no key: name its keys in spec.aclRules, such as "~app:*", or "~*" for all`}
	}
	return Concern{api.ReasonNoKeys, `it can reach no key: set preset: Application, and name its keys in spec.aclRules, such as "~app:*", or "~*" for all`}
}

// selectorsOf splits rules, in lower case, into those of the account itself and those of each selector.
func selectorsOf(words []string) [][]string {
	selectors := [][]string{nil}
	for _, word := range words {
		word = strings.ToLower(word)
		switch inner, isSelector := strings.CutPrefix(word, "("); {
		case isSelector:
			selectors = append(selectors, strings.Fields(strings.TrimSuffix(inner, ")")))
		case word == "clearselectors":
			selectors = selectors[:1]
		default:
			selectors[0] = append(selectors[0], word)
		}
	}
	return selectors
}

// rights are what one selector allows.
type rights struct {
	someKeys, writesEveryKey, keyCommands bool
	erasers                               []string
	// replicates is for a follower's account, which gets every key without a pattern.
	replicates bool
}

var longForms = map[string]string{"allkeys": "~*", "allcommands": "+@all", "nocommands": "-@all"}

func rightsOf(words []string) (r rights) {
	for _, word := range words {
		if short, ok := longForms[word]; ok {
			word = short
		}
		switch access, pattern, _ := strings.Cut(word, "~"); {
		case word == "resetkeys":
			r.someKeys, r.writesEveryKey = false, false
		case word[0] == '~' || word[0] == '%':
			r.someKeys = true
			r.writesEveryKey = r.writesEveryKey || pattern == "*" && (access == "" || strings.Contains(access, "w"))
		case word[0] == '+' || word[0] == '-':
			r.applyCommandRule(word[1:], word[0] == '+')
		}
	}
	return r
}

func (r *rights) applyCommandRule(name string, grants bool) {
	if grants && !slices.Contains(keyless, name) || name == "@all" {
		r.keyCommands = grants
	}
	if name == "psync" || name == "@all" && !grants {
		r.replicates = grants
	}
	for _, eraser := range erasers {
		if name != eraser.command && !slices.Contains(eraser.categories, name) {
			continue
		}
		r.erasers = slices.DeleteFunc(r.erasers, func(command string) bool { return command == eraser.command })
		if grants {
			r.erasers = append(r.erasers, eraser.command)
		}
	}
}
