// Command mutate takes out each safety rule in turn, and fails unless the simulator finds the fault: with the history that is
// kept for the rule, or else from random seeds. It must run in the module's root.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"valkeeper.dev/valkeeper/pkg/internal/sim"
	"valkeeper.dev/valkeeper/pkg/internal/sim/mutations"
)

var (
	only   = flag.String("only", "", "try only the rules that match this regular expression")
	faults = flag.Int("faults", 200_000, "give a search up after this many faults")
	afresh = flag.Bool("afresh", false, "search from random seeds for every rule, with no help from what is kept")
	keep   = flag.Bool("keep", false, "keep each history that a search finds")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run() error {
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "valkeeper-mutate-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	fmt.Println("| Rule taken out | Shown by |\n|---|---|")
	missed := 0
	for _, m := range mutations.All {
		if !wanted.MatchString(m.Rule) {
			continue
		}
		shownBy, err := try(m, dir)
		if err != nil {
			return fmt.Errorf("%s: %w", m.Rule, err)
		}
		if shownBy == "" {
			missed, shownBy = missed+1, "NOTHING"
		}
		fmt.Printf("| %s | %s |\n", m.Rule, shownBy)
	}
	if missed > 0 {
		return fmt.Errorf("nothing fails without %d rule(s)", missed)
	}
	return nil
}

// try says what fails without a rule, or "".
func try(m mutations.Mutation, dir string) (string, error) {
	overlay, err := writeOverlay(m, dir)
	if err != nil {
		return "", err
	}
	if m.UnitTest != "" && !*afresh {
		return runUnitTest(m, overlay), nil
	}
	program, kept := filepath.Join(dir, "sim"), m.HistoryFile(".")
	build := exec.Command("go", "build", "-overlay", overlay, "-ldflags=-s -w", "-o", program, "./pkg/internal/sim/cmd/sim")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	if !*afresh {
		// A file that is missing prints no finding either.
		if found, _ := findingOf(exec.Command(program, "-json", "-play", kept)); found != nil {
			return "its kept history: " + found.Promise, nil
		}
	}
	found, err := search(program)
	if found == nil {
		return "", err
	}
	if *keep {
		_, err = findingOf(exec.Command(program, "-json", "-keep", kept, "-seed", strconv.FormatUint(found.Seed, 10)))
	}
	return fmt.Sprintf("seed %d, after %d faults: %s", found.Seed, found.Faults, found.Promise), err
}

func runUnitTest(m mutations.Mutation, overlay string) string {
	folder := "./pkg/" + filepath.Dir(m.Edits[0].File)
	// The exit status would not tell a test that fails from one that does not build.
	output, _ := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-run", "^"+m.UnitTest+"$", folder).Output()
	if !strings.Contains(string(output), "--- FAIL: "+m.UnitTest) {
		return ""
	}
	return m.UnitTest + " alone"
}

// writeOverlay returns a file that has the go command lay a mutation over the source, which stays as it is.
func writeOverlay(m mutations.Mutation, dir string) (string, error) {
	root, err := os.Getwd()
	if err != nil {
		return "", err
	}
	files, err := m.Apply(root)
	if err != nil {
		return "", err
	}
	var overlay struct{ Replace map[string]string }
	overlay.Replace = map[string]string{}
	for i, path := range slices.Sorted(maps.Keys(files)) {
		overlay.Replace[path] = filepath.Join(dir, strconv.Itoa(i)+".go")
		if err := os.WriteFile(overlay.Replace[path], []byte(files[path]), 0o600); err != nil {
			return "", err
		}
	}
	content, err := json.Marshal(overlay)
	if err != nil {
		return "", err
	}
	overlayFile := filepath.Join(dir, "overlay.json")
	return overlayFile, os.WriteFile(overlayFile, content, 0o600)
}

// findingOf runs the simulator, and returns nil if no history fails.
func findingOf(simulator *exec.Cmd) (*sim.Finding, error) {
	output, err := simulator.Output()
	if err == nil {
		return nil, nil
	}
	var found sim.Finding
	if jsonErr := json.Unmarshal(output, &found); jsonErr != nil {
		return nil, errors.Join(err, jsonErr)
	}
	return &found, nil
}

// search returns the first history that fails with the mutation and passes without it, or nil.
func search(program string) (*sim.Finding, error) {
	for spent := 0; spent < *faults; {
		found, err := findingOf(exec.Command(program, "-json", "-faults", strconv.Itoa(*faults-spent)))
		if found == nil {
			return nil, err
		}
		spent += found.Faults
		if _, violation := sim.Run(sim.NewHistory(found.Seed)); violation == nil {
			found.Faults = spent
			return found, nil
		}
		fmt.Fprintf(os.Stderr, "seed %d fails without any mutation too\n", found.Seed)
	}
	return nil, nil
}
