package kube

import (
	"testing"

	"sigs.k8s.io/yaml"
)

func TestContains(t *testing.T) {
	for name, c := range map[string]struct {
		have, want string
		contains   bool
	}{
		"a default":             {`{a: 1, b: 2}`, `{a: 1}`, true},
		"nothing wanted":        {`{}`, `{a: null, b: {}, c: []}`, true},
		"an injected container": {`{c: [{name: proxy}, {name: valkey, tty: false}]}`, `{c: [{name: valkey}]}`, true},
		"a changed value":       {`{a: {b: 1}}`, `{a: {b: 2}}`, false},
		"a missing zero":        {`{}`, `{replicas: 0}`, false},
		"a missing item":        {`{c: [{name: proxy}]}`, `{c: [{name: valkey}]}`, false},
		"an item in two halves": {`{c: [{a: 1}, {b: 2}]}`, `{c: [{a: 1, b: 2}]}`, false},
		"items out of order":    {`{c: [{name: b}, {name: a}]}`, `{c: [{name: a}, {name: b}]}`, false},
		"one item for two":      {`{c: [{a: 1, b: 2}]}`, `{c: [{a: 1}, {b: 2}]}`, false},
		"the same arguments":    {`{args: [a, b]}`, `{args: [a, b]}`, true},
		"swapped arguments":     {`{args: [b, a]}`, `{args: [a, b]}`, false},
		"one more source range": {`{ranges: [a, b]}`, `{ranges: [a]}`, false},
		"a second IP family":    {`{ipFamilies: [IPv6, IPv4]}`, `{ipFamilies: [IPv6]}`, true},
		"a map for a value":     {`{a: {b: 1}}`, `{a: 1}`, false},
		"a value for a list":    {`{a: 1}`, `{a: [1]}`, false},
		"the same selector":     {`{selector: {a: b}}`, `{selector: {a: b}}`, true},
		"a narrower selector":   {`{selector: {a: b, c: d}}`, `{selector: {a: b}}`, false},
	} {
		var pair [2]any
		if err := yaml.Unmarshal([]byte("["+c.have+", "+c.want+"]"), &pair); err != nil {
			t.Fatal(err)
		}
		if got := contains(pair[0], pair[1]); got != c.contains {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
