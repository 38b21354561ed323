package e2e

import (
	"errors"
	"flag"
	"fmt"
	"regexp"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// patience is how long anything may take. It tells a hang from a busy machine, and is no measure of speed.
var patience = 2 * time.Minute

func init() { flag.DurationVar(&patience, "patience", patience, "how long a test waits for anything") }

// eventually polls until check passes. The pause grows with the wait, which keeps both the error of a benchmark
// and the load of a long wait small.
func eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; {
		err := check()
		if err == nil {
			return
		}
		waited := time.Since(start)
		if waited > patience {
			t.Fatalf("waited %s for %s; last seen: %v", waited.Round(time.Second), what, err)
		}
		time.Sleep(min(max(waited/20, 40*time.Millisecond), time.Second))
	}
}

// consistently shows that check keeps passing for the whole window.
func consistently(t testing.TB, window time.Duration, what string, check func() error) {
	t.Helper()
	for start := time.Now(); time.Since(start) < window; time.Sleep(250 * time.Millisecond) {
		if err := check(); err != nil {
			t.Fatalf("expected %s, but after %s: %v", what, time.Since(start).Round(time.Millisecond), err)
		}
	}
}

// step runs one of a series of subtests that share an instance. A failure ends the series, so that the report shows
// the instance as that step left it.
func step(t *testing.T, name string, run func(t *testing.T)) {
	t.Helper()
	if !t.Run(name, run) {
		t.FailNow()
	}
}

func require(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must unwraps a result, as in must(os.ReadFile(name))(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require(t, err)
		return value
	}
}

func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s is %v, want %v", what, got, want)
	}
	return nil
}

func matches(what, got, pattern string) error {
	if !regexp.MustCompile(pattern).MatchString(got) {
		return fmt.Errorf("%s is %q, want a match of %q", what, got, pattern)
	}
	return nil
}

// absent takes the result of a Get, and passes if the object was not found.
func absent(_ any, err error) error {
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err == nil:
		return errors.New("it still exists")
	default:
		return err
	}
}
