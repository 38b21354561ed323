package main

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestOnlyHarmlessChangesPass(t *testing.T) {
	renamed, err := readAliases(fstest.MapFS{"pkg/a/deprecated.go": {Data: []byte(`package a

import other "` + module + `/pkg/internal/b"

type (
	Old    = New
	Moved  = other.There
	Copied New
)`)}})
	if err != nil {
		t.Fatal(err)
	}
	for line, breaks := range map[string]bool{
		"- ./pkg/c.T.F: changed from *M/a.Old to *M/a.New":                        false,
		"- ./pkg/c.F: changed from func(T, ...M/a.Old) to func(T, ...M/a.New)":    false,
		"- ./pkg/c.F: changed from func() M/a.Moved to func() M/internal/b.There": false,
		`- ./pkg/spec.DefaultImage: value changed from "a" to "b"`:                false,
		"- ./pkg/c.T.F: changed from *M/a.Old to M/a.New":                         true,
		"- ./pkg/c.T.F: changed from M/a.Older to M/a.Newer":                      true,
		"- ./pkg/c.T.F: changed from M/a.Copied to M/a.New":                       true,
		"- ./pkg/c.T.F: changed from T to T":                                      true,
		"- ./pkg/c.T: old is comparable, new is not":                              true,
		"- ./pkg/spec.DefaultImage: removed":                                      true,
		`- ./pkg/spec.Other: value changed from "a" to "b"`:                       true,
		"- package M/a: removed":                                                  true,
	} {
		report := strings.ReplaceAll(line, "M/", module+"/pkg/") + "\n"
		if got := incompatibilities(report, renamed); (len(got) > 0) != breaks {
			t.Errorf("%s: reported as %q, want breaking to be %t", line, got, breaks)
		}
	}
}
