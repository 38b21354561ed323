// Package mutations lists the safety rules, each with the edit that takes it out. Command mutate tries them in turn.
package mutations

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Mutation takes one rule out of the source.
type Mutation struct {
	Rule  string
	Edits []Edit
	// UnitTest is set for a rule that no kept history needs. It names a test in the package of the first edit.
	UnitTest string
}

func (m Mutation) shownOnlyBy(test string) Mutation {
	m.UnitTest = test
	return m
}

// HistoryFile is where a history is kept that fails without the rule. root is that of the module.
func (m Mutation) HistoryFile(root string) string {
	name := strings.NewReplacer(" ", "-", "'", "").Replace(strings.ToLower(m.Rule))
	return filepath.Join(root, "pkg", "internal", "sim", "testdata", name+".json")
}

// Edit replaces text that occurs once in a file below pkg/.
type Edit struct{ File, Old, New string }

func rule(name string, edits ...Edit) Mutation { return Mutation{Rule: name, Edits: edits} }

func inAgent(file, old, with string) Edit {
	return Edit{"internal/agent/membercore/" + file, old, with}
}
func inElection(file, old, with string) Edit  { return Edit{"plan/election/" + file, old, with} }
func inPlanner(file, old, with string) Edit   { return Edit{"plan/" + file, old, with} }
func inReconcile(file, old, with string) Edit { return Edit{"internal/reconcile/" + file, old, with} }
func inForwarder(old, with string) Edit       { return Edit{"internal/agent/forward/caller.go", old, with} }

// Apply returns the mutated content of each file, by its path. root is that of the module.
func (m Mutation) Apply(root string) (map[string]string, error) {
	files := map[string]string{}
	for _, edit := range m.Edits {
		path := filepath.Join(root, "pkg", edit.File)
		if files[path] == "" {
			content, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			files[path] = string(content)
		}
		if n := strings.Count(files[path], edit.Old); n != 1 {
			return nil, fmt.Errorf("%s: %s has %q %d times: bring the mutation up to date", m.Rule, edit.File, edit.Old, n)
		}
		files[path] = strings.Replace(files[path], edit.Old, edit.New, 1)
	}
	return files, nil
}
