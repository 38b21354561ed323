package redact

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/pkg/names"
)

// Object is decoded JSON. A podTemplate can hold anything, so no Go type would show all of it.
type Object = map[string]any

// Fields takes out of an object, in place, every value that may be a secret, and remembers those that a person wrote.
func (r *Redactor) Fields(object Object) {
	for key, value := range object {
		child, isObject := value.(Object)
		switch _, isPodSpec := child["containers"]; {
		case key == "managedFields":
			delete(object, key)
		case key == "annotations" && isObject:
			annotations(child)
		case key == "config" && isObject:
			r.config(child)
		case key == "aclRules":
			object[key] = r.rules(fmt.Sprint(value))
		case key == "args", key == "podTemplate":
			object[key] = pod{learn: r.learnWords}.value(key, value)
		case key == "name" && object["lastState"] != nil:
			lastWords(object)
		case isPodSpec:
			// It adds to the podTemplate only what programs wrote, whose common words would mask half of every log.
			object[key] = pod{learn: func(string) {}}.value(key, value)
		default:
			r.descend(value)
		}
	}
}

func (r *Redactor) descend(value any) {
	switch value := value.(type) {
	case Object:
		r.Fields(value)
	case []any:
		for _, item := range value {
			r.descend(item)
		}
	}
}

// lastWords masks, in the status of a person's own container, the message that it ended with: often the end of its log.
func lastWords(status Object) {
	if name, _ := status["name"].(string); names.IsOwnContainer(name) {
		return
	}
	for _, key := range []string{"state", "lastState"} {
		state, _ := status[key].(Object)
		if ended, _ := state["terminated"].(Object); ended["message"] != nil {
			ended["message"] = Mask
		}
	}
}

// Strings passes every string of decoded JSON through Text, in place. Call it once all secrets have been learnt.
func (r *Redactor) Strings(value any) any {
	switch value := value.(type) {
	case string:
		return r.Text(value)
	case Object:
		for key, child := range value {
			value[key] = r.Strings(child)
		}
	case []any:
		for i, item := range value {
			value[i] = r.Strings(item)
		}
	}
	return value
}

// learnWords also learns the value of a --flag=value, which a program would print by itself.
func (r *Redactor) learnWords(text string) {
	r.learn(text)
	for word := range strings.FieldsSeq(text) {
		if _, value, assigns := strings.Cut(word, "="); assigns {
			r.learn(strings.Trim(value, `"'`))
		}
	}
}

var harmlessAnnotation = regexp.MustCompile(`^(valkeeper\.dev|(pv|volume|volume\.beta|deployment|endpoints)\.kubernetes\.io)/|/default-container$`)

func annotations(all Object) {
	delete(all, corev1.LastAppliedConfigAnnotation) // It repeats the whole object.
	for key := range all {
		if !harmlessAnnotation.MatchString(key) {
			all[key] = Mask
		}
	}
}

var (
	secretOption = regexp.MustCompile(`(?i)pas|pwd|auth|secret|token|credential|(api|access|private|license).?key|[._-](key|pin)$`)
	// wordyOption matches the server's options whose values are words from a fixed list.
	wordyOption = regexp.MustCompile(`(?i)^(maxmemory-policy|appendfsync|loglevel|log-format|notify-keyspace-events|` +
		`client-output-buffer-limit|oom-score-adj|acl-pubsub-default|sanitize-dump-payload|propagation-error-behavior)$`)
	plainValue = regexp.MustCompile(`(?i)^(yes|no|true|false|(-?[0-9.]+([kmgt]?[ib]?|%) *)*)$`)
)

func (r *Redactor) config(options Object) {
	for name, value := range options {
		if text := fmt.Sprint(value); secretOption.MatchString(name) || !wordyOption.MatchString(name) && !plainValue.MatchString(text) {
			r.learnWords(text)
			options[name] = Mask
		}
	}
}

// passwordRule matches the ACL rules that set a password. The operator refuses them, but they are stored all the same.
var passwordRule = regexp.MustCompile(`(^|[\s(])[><#!]\S+`)

func (r *Redactor) rules(rules string) string {
	return passwordRule.ReplaceAllStringFunc(rules, func(rule string) string {
		start := strings.IndexAny(rule, "><#!") + 1
		r.learn(rule[start:])
		return rule[:start] + Mask
	})
}

// The parts of a pod that are kept: whole blocks, and single strings. A field that is misspelt, or newer than this
// list, is in neither.
var (
	harmlessBlocks = []string{
		"affinity", "configMap", "emptyDir", "envFrom", "imagePullSecrets", "labels", "nodeSelector",
		"persistentVolumeClaim", "ports", "projected", "resizePolicy", "resources", "secret", "securityContext",
		"tolerations", "topologySpreadConstraints", "valueFrom", "volumeMounts",
	}
	harmlessStrings = []string{
		"$patch", "dnsPolicy", "hostname", "image", "imagePullPolicy", "name", "nodeName", "port", "preemptionPolicy",
		"priorityClassName", "restartPolicy", "runtimeClassName", "schedulerName", "scheme", "serviceAccount",
		"serviceAccountName", "subdomain", "terminationMessagePath", "terminationMessagePolicy",
	}
)

// pod redacts a pod's template or spec.
type pod struct {
	learn func(string)
	// strict is for where even a number may be a secret.
	strict bool
}

func (p pod) value(key string, value any) any {
	p.strict = p.strict || slices.Contains([]string{"env", "value", "command", "args"}, key)
	switch value := value.(type) {
	case nil, bool:
		return value
	case Object:
		if key == "annotations" {
			annotations(value)
		} else if !slices.Contains(harmlessBlocks, key) {
			for name, child := range value {
				value[name] = p.value(name, child)
			}
		}
		return value
	case []any:
		for i, item := range value {
			value[i] = p.value(key, item)
		}
		return value
	case string:
		if slices.Contains(harmlessStrings, key) {
			return value
		}
	default:
		if !p.strict {
			return value
		}
	}
	p.learn(fmt.Sprint(value))
	return Mask
}
