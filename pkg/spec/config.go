package spec

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

var (
	optionName     = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)
	kubernetesSize = regexp.MustCompile(`^[0-9]+(\.[0-9]+)?([KMGTPE]i|[TPE])$|^[0-9]+\.[0-9]+[kMG]$`)
	quoted         = regexp.MustCompile(`^(?:"([^"\\]*)"|'([^']*)')$`)
	freeText       = regexp.MustCompile(`^(syslog-ident|availability-zone|hash-seed|proc-title-template)$|\.`)
	plainImage     = regexp.MustCompile(`(^|/)valkey/valkey([:@]|$)`)
	valkeySize     = regexp.MustCompile(`^([0-9]+)(b|k|kb|m|mb|g|gb)?$`)

	// oldNames maps aliases to today's names, so that one option cannot be set twice and the agent need know only one.
	oldNames = strings.NewReplacer("slaves", "replicas", "slave", "replica")

	sentinelOptions = []string{"failover-timeout", "parallel-syncs"}
)

// Settings returns the server options and modules in the server's spelling, and what is wrong with them.
func (s Spec) Settings() (protocol.Settings, field.ErrorList) {
	settings := protocol.Settings{ImageModules: s.ImageModules}
	var errs field.ErrorList
	settings.Options, errs = options(s.Config, field.NewPath("spec", "config"), func(name, _ string) string {
		return WhyOwned(name)
	})
	for i, module := range s.Modules {
		words := append([]string{module.Path}, module.Args...)
		if strings.ContainsFunc(strings.Join(words, ""), unicode.IsControl) {
			errs = append(errs, field.Forbidden(field.NewPath("spec", "modules").Index(i), "holds a line break or another control character: remove it"))
		}
		settings.Modules = append(settings.Modules, words)
	}
	return settings, errs
}

// MayLoadSearch reports whether the servers may have the search module. Any image may bring it but a plain Valkey's.
func (s Spec) MayLoadSearch() bool {
	if len(s.Modules) > 0 {
		return slices.ContainsFunc(s.Modules, func(module api.Module) bool { return protocol.HasSearch([][]string{{module.Path}}) })
	}
	return s.ImageModules && !plainImage.MatchString(s.Image)
}

// SentinelOptions returns the Sentinels' options, and what is wrong with them.
func (s Spec) SentinelOptions() (map[string]string, field.ErrorList) {
	return options(s.Sentinels().Config, field.NewPath("spec", "sentinel", "config"), func(name, value string) string {
		if !slices.Contains(sentinelOptions, name) {
			return "only failover-timeout and parallel-syncs can be set: remove it"
		}
		if n, err := strconv.ParseInt(value, 10, 32); err != nil || n <= 0 {
			return "must be a whole number above zero"
		}
		return ""
	})
}

// options leaves values out of its errors, since a module's option may hold a secret.
func options(config api.Config, path *field.Path, objection func(name, value string) string) (map[string]string, field.ErrorList) {
	if len(config) == 0 {
		return nil, nil
	}
	result := make(map[string]string, len(config))
	var errs field.ErrorList
	for _, key := range slices.Sorted(maps.Keys(config)) {
		name := strings.ToLower(key)
		value, isScalar := config[key].Text()
		problem := objection(name, value)
		name = oldNames.Replace(name)
		_, isDuplicate := result[name]
		switch {
		case problem != "":
		case !optionName.MatchString(name):
			problem = "is not an option's name: use letters, digits, '-', '_' and '.'"
		case !isScalar:
			problem = "must be a string, a number or a boolean: write several values in one string"
		case strings.ContainsFunc(strings.TrimSpace(value), unicode.IsControl):
			problem = "holds a line break or another control character: write the value on one line"
		case isDuplicate:
			problem = "is set twice, in another letter case or under an alias: keep one"
		}
		if problem != "" {
			errs = append(errs, field.Forbidden(path.Key(key), problem))
			continue
		}
		result[name] = serverSpelling(unquoted(name, value))
	}
	return result, errs
}

// unquoted takes off the quotes that a value has in a redis.conf. In an option that holds free text they have always been part
// of the value, so there only a pair with nothing in it goes.
func unquoted(name, value string) string {
	value = strings.TrimSpace(value)
	match := quoted.FindStringSubmatch(value)
	if match == nil || len(value) > 2 && freeText.MatchString(name) {
		return value
	}
	return match[1] + match[2]
}

// serverSpelling translates values that the server would reject: Kubernetes quantities, and true and false.
func serverSpelling(value string) string {
	value = strings.TrimSpace(value)
	switch strings.ToLower(value) {
	case "true", "yes":
		return "yes"
	case "false", "no":
		return "no"
	}
	words := strings.Split(value, " ")
	for i, word := range words {
		if size, err := resource.ParseQuantity(word); err == nil && kubernetesSize.MatchString(word) {
			words[i] = strconv.FormatInt(size.Value(), 10)
		}
	}
	return strings.Join(words, " ")
}

// Option returns one server option as the user set it, or "".
func (s Spec) Option(name string) string {
	settings, _ := s.Settings() // A spec with errors is never applied.
	return settings.Options[name]
}

// MaxMemory returns the bytes of data that a server may hold, or 0 for no limit.
func (s Spec) MaxMemory() int64 {
	size := valkeySize.FindStringSubmatch(strings.ToLower(s.Option("maxmemory")))
	if size == nil {
		return SafeMaxMemory(s.MemoryLimit())
	}
	units := map[string]int64{"": 1, "b": 1, "k": 1e3, "kb": 1 << 10, "m": 1e6, "mb": 1 << 20, "g": 1e9, "gb": 1 << 30}
	number, _ := strconv.ParseInt(size[1], 10, 64) // Too large a number reads as the largest.
	return number * units[size[2]]
}

// Capacity returns the most that a server can hold, by its maxmemory or its memory limit, or 0 for no limit.
func (s Spec) Capacity() int64 {
	maxMemory, limit := s.MaxMemory(), s.MemoryLimit()
	if maxMemory == 0 || limit != 0 && limit < maxMemory {
		return limit
	}
	return maxMemory
}

// ReplicasToWrite returns how many replicas must keep up for a primary to take a write.
func (s Spec) ReplicasToWrite() int {
	if s.Option("min-replicas-max-lag") == "0" {
		return 0 // That switches the check off.
	}
	count, _ := strconv.Atoi(s.Option("min-replicas-to-write")) // The server refuses what is no number.
	return count
}

// Evicts reports whether the user has said that any key may go when memory is short.
func (s Spec) Evicts() bool {
	return strings.HasPrefix(strings.ToLower(s.Option("maxmemory-policy")), "allkeys-")
}

// EvictsExpiring reports whether keys with an expiry, and no others, may go when memory is short.
func (s Spec) EvictsExpiring() bool {
	return strings.HasPrefix(strings.ToLower(s.Option("maxmemory-policy")), "volatile-")
}
