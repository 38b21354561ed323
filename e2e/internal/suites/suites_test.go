package suites

import (
	"flag"
	"fmt"
	"go/build/constraint"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

const root = "../../.."

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// testFunc is a test function of the package e2e.
type testFunc struct {
	name string
	// source is the text of its file.
	source string
}

// builds reports whether the test is compiled with those build tags.
func (f testFunc) builds(tags ...string) bool {
	firstLine, _, _ := strings.Cut(f.source, "\n")
	expr, err := constraint.Parse(firstLine)
	return err != nil || expr.Eval(func(tag string) bool { return slices.Contains(tags, tag) })
}

func testFuncs(t *testing.T) []testFunc {
	t.Helper()
	files, _ := filepath.Glob(root + "/e2e/*_test.go")
	declaration := regexp.MustCompile(`(?m)^func (Test\w*)\(\w+ \*testing\.T\)`)
	var funcs []testFunc
	for _, file := range files {
		source := read(t, file)
		for _, match := range declaration.FindAllStringSubmatch(source, -1) {
			funcs = append(funcs, testFunc{name: match[1], source: source})
		}
	}
	if len(funcs) == 0 {
		t.Fatal("found no end-to-end test")
	}
	return funcs
}

// targets returns the make targets that test-all runs.
func targets(t *testing.T) []string {
	t.Helper()
	match := regexp.MustCompile(`(?m)^SUITES := (.+)$`).FindStringSubmatch(read(t, root+"/Makefile"))
	if match == nil {
		t.Fatal("the Makefile does not set SUITES")
	}
	return strings.Fields(match[1])
}

// invocation is one call of hack/e2e.sh.
type invocation struct {
	tags []string
	run  string
	slow bool
}

// invocations asks make what the target would run.
func invocations(t *testing.T, target string) []invocation {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "make", "--dry-run", "-C", root, target, "E2E_FLAGS=")
	cmd.Env = append(os.Environ(), "MAKEFLAGS=")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	var all []invocation
	for line := range strings.Lines(string(out)) {
		_, arguments, found := strings.Cut(line, "hack/e2e.sh ")
		if !found {
			continue
		}
		var call invocation
		words := strings.Fields(arguments)
		for i, word := range words {
			switch word {
			case "-tags":
				call.tags = strings.Split(words[i+1], ",")
			case "-run":
				call.run = strings.Trim(words[i+1], "'")
			case "-slow":
				call.slow = true
			}
		}
		all = append(all, call)
	}
	return all
}

func isSlow(test string) bool { return slices.Contains(slow, test) }

func hasSlowSubtest(test string) bool {
	return slices.ContainsFunc(slow, func(entry string) bool { return strings.HasPrefix(entry, test+"/") })
}

// runs reports whether the call runs the test or a part of it.
func (call invocation) runs(test testFunc) bool {
	switch {
	case !test.builds(call.tags...):
		return false
	case call.run != "":
		return regexp.MustCompile(call.run).MatchString(test.name)
	case call.slow:
		return isSlow(test.name) || hasSlowSubtest(test.name)
	default:
		return !isSlow(test.name)
	}
}

func TestTestAllRunsEveryTestOnce(t *testing.T) {
	calls := map[string][]invocation{}
	for _, target := range targets(t) {
		calls[target] = invocations(t, target)
	}
	for _, test := range testFuncs(t) {
		var runBy []string
		for _, target := range targets(t) {
			if slices.ContainsFunc(calls[target], func(call invocation) bool { return call.runs(test) }) {
				runBy = append(runBy, target)
			}
		}
		switch {
		case hasSlowSubtest(test.name):
			if !slices.Equal(runBy, []string{"test", "e2e-slow"}) {
				t.Errorf("%s is run by %v, want its two parts to be run by test and e2e-slow", test.name, runBy)
			}
		case len(runBy) != 1:
			t.Errorf("%s is run by the targets %v of test-all, want exactly one: see the -run patterns in the Makefile", test.name, runBy)
		}
	}
}

// A renamed test would silently return to the default run.
func TestSlowListNamesExistingTests(t *testing.T) {
	tests := testFuncs(t)
	fromFramework := []string{"replica", "failover", "cluster", "memory", "storage"}
	for _, entry := range slow {
		names := strings.Split(entry, "/")
		i := slices.IndexFunc(tests, func(test testFunc) bool { return test.name == names[0] && test.builds() })
		if i < 0 {
			t.Errorf("%s: no such test is built without tags", entry)
			continue
		}
		for _, subtest := range names[1:] {
			if !slices.Contains(fromFramework, subtest) && !strings.Contains(tests[i].source, `"`+subtest+`"`) {
				t.Errorf("%s: the test's file names no subtest %q", entry, subtest)
			}
		}
		if hasSlowSubtest(entry) {
			t.Errorf("%s is listed both whole and in part", entry)
		}
	}
}

func TestScheduledWorkflowRunsEverySuite(t *testing.T) {
	var workflow struct {
		Jobs map[string]struct {
			Strategy struct{ Matrix struct{ Suite []string } }
		}
	}
	if err := yaml.Unmarshal([]byte(read(t, root+"/.github/workflows/suites.yml")), &workflow); err != nil {
		t.Fatal(err)
	}
	if got, want := workflow.Jobs["suite"].Strategy.Matrix.Suite, targets(t); !slices.Equal(got, want) {
		t.Errorf("the workflow runs %v, and test-all %v", got, want)
	}
}

func TestSelection(t *testing.T) {
	type filters struct{ run, skip string }
	for _, test := range []struct {
		selection   Selection
		given, want filters
	}{
		{Selection{}, filters{}, filters{skip: slowPattern()}},
		{Selection{}, filters{skip: "TestA"}, filters{skip: slowPattern() + "|TestA"}},
		{Selection{}, filters{run: "TestA"}, filters{run: "TestA"}},
		{Selection{SlowOnly: true}, filters{}, filters{run: slowPattern()}},
		{Selection{SlowOnly: true}, filters{run: "TestA"}, filters{run: "TestA"}},
		{Selection{Thorough: true}, filters{}, filters{}},
	} {
		t.Run(fmt.Sprintf("%+v %+v", test.selection, test.given), func(t *testing.T) {
			var got filters
			flags := flag.NewFlagSet("", flag.ContinueOnError)
			flags.StringVar(&got.run, "test.run", test.given.run, "")
			flags.StringVar(&got.skip, "test.skip", test.given.skip, "")
			if err := test.selection.Apply(flags); err != nil || got != test.want {
				t.Errorf("got %+v and the error %v, want %+v", got, err, test.want)
			}
		})
	}
}

// TestSample is the tree of tests that TestPatternSplitsTestsInTwo selects from.
func TestSample(t *testing.T) {
	if os.Getenv("VALKEEPER_SAMPLE_TESTS") == "" {
		t.Skip("it runs only as a child process")
	}
	for _, outer := range []string{"a", "a b"} {
		t.Run(outer, func(t *testing.T) {
			for _, inner := range []string{"x", "x, y (z)"} {
				t.Run(inner, func(t *testing.T) { fmt.Printf("ran:%s/%s\n", outer, inner) })
			}
		})
	}
}

func TestPatternSplitsTestsInTwo(t *testing.T) {
	listed := pattern([]string{"TestSample/a", "TestSample/a b/x, y (z)"})
	for _, test := range []struct {
		flags []string
		want  string
	}{
		{[]string{"-test.run", listed}, "ran:a/x;ran:a/x, y (z);ran:a b/x, y (z)"},
		{[]string{"-test.run", "TestSample", "-test.skip", listed}, "ran:a b/x"},
	} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], test.flags...)
		cmd.Env = append(os.Environ(), "VALKEEPER_SAMPLE_TESTS=1", "GORACE=atexit_sleep_ms=0")
		out, err := cmd.CombinedOutput()
		if got := strings.Join(regexp.MustCompile(`ran:.*`).FindAllString(string(out), -1), ";"); err != nil || got != test.want {
			t.Errorf("%v: got %q and the error %v, want %q", test.flags, got, err, test.want)
		}
	}
}
