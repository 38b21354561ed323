// Command mutate takes out each safety rule in turn, and lets the simulator look for the fault from random seeds. It must run
// in the module's root.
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

	"valkeeper.dev/valkeeper/pkg/internal/sim"
	"valkeeper.dev/valkeeper/pkg/internal/sim/mutations"
)

var (
	only   = flag.String("only", "", "try only the rules that match this regular expression")
	faults = flag.Int("faults", 200_000, "give a rule up after this many faults; 0 checks only the kept seeds")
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

	fmt.Println("| Rule taken out | Faults until found | Promise broken | Seed |\n|---|---|---|---|")
	missed, outdated := 0, 0
	for _, m := range mutations.All {
		if !wanted.MatchString(m.Rule) || *faults == 0 && m.Seed == 0 {
			continue
		}
		program, err := build(m, dir)
		if err != nil {
			return err
		}
		if m.Seed != 0 && exec.Command(program, "-vary", "-whole", "-seed", strconv.FormatUint(m.Seed, 10)).Run() == nil {
			outdated++
			fmt.Fprintf(os.Stderr, "seed %d no longer fails without %q: keep a new one in its place\n", m.Seed, m.Rule)
		}
		if *faults == 0 {
			continue
		}
		found, err := search(program)
		if err != nil {
			return fmt.Errorf("%s: %w", m.Rule, err)
		}
		if found == nil {
			missed++
			fmt.Printf("| %s | not in %d | | |\n", m.Rule, *faults)
			continue
		}
		fmt.Printf("| %s | %d | %s | %d |\n", m.Rule, found.Faults, found.Promise, found.Seed)
	}
	if missed+outdated > 0 {
		return fmt.Errorf("the simulator missed %d rule(s), and %d kept seed(s) are out of date", missed, outdated)
	}
	return nil
}

// build compiles the simulator with a mutation laid over the source, which stays as it is.
func build(m mutations.Mutation, dir string) (program string, err error) {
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
	overlayFile, program := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "sim")
	if err := os.WriteFile(overlayFile, content, 0o600); err != nil {
		return "", err
	}
	cmd := exec.Command("go", "build", "-overlay", overlayFile, "-ldflags=-s -w", "-o", program, "./pkg/internal/sim/cmd/sim")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building without %q: %w\n%s", m.Rule, err, output)
	}
	return program, nil
}

// search returns the first history that fails with the mutation and passes without it, or nil.
func search(program string) (*sim.Finding, error) {
	for spent := 0; spent < *faults; {
		output, err := exec.Command(program, "-json", "-faults", strconv.Itoa(*faults-spent)).Output()
		if err == nil {
			break
		}
		var found sim.Finding
		if jsonErr := json.Unmarshal(output, &found); jsonErr != nil {
			return nil, errors.Join(err, jsonErr)
		}
		spent += found.Faults
		if _, violation := sim.Run(sim.NewHistory(found.Seed)); violation == nil {
			found.Faults = spent
			return &found, nil
		}
		fmt.Fprintf(os.Stderr, "seed %d fails without any mutation too\n", found.Seed)
	}
	return nil, nil
}
