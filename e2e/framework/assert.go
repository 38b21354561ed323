package framework

import (
	"errors"
	"flag"
	"fmt"
	"regexp"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Patience is the timeout of every wait. It is meant to catch a hang, and is generous enough for a busy machine.
var Patience = 2 * time.Minute

func init() { flag.DurationVar(&Patience, "patience", Patience, "how long a test waits for anything") }

// Eventually polls until check passes. The interval grows with the wait, so that short waits are timed accurately and
// long ones cause little load.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; {
		err := check()
		if err == nil {
			return
		}
		waited := time.Since(start)
		if waited > Patience {
			t.Fatalf("waited %s for %s; last seen: %v", waited.Round(time.Second), what, err)
		}
		time.Sleep(min(max(waited/20, 40*time.Millisecond), time.Second))
	}
}

// Consistently shows that check keeps passing for the whole window.
func Consistently(t testing.TB, window time.Duration, what string, check func() error) {
	t.Helper()
	for start := time.Now(); time.Since(start) < window; time.Sleep(250 * time.Millisecond) {
		if err := check(); err != nil {
			t.Fatalf("expected %s, but after %s: %v", what, time.Since(start).Round(time.Millisecond), err)
		}
	}
}

// Step runs one of a series of subtests that share an instance. A failure ends the series, so that the report shows
// the instance as that step left it.
func Step(t *testing.T, name string, run func(t *testing.T)) {
	t.Helper()
	if !t.Run(name, run) {
		t.FailNow()
	}
}

// Require ends the test if err is not nil.
func Require(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must unwraps a result, as in Must(os.ReadFile(name))(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Require(t, err)
		return value
	}
}

// Equal returns an error that names what was compared, unless got equals want.
func Equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s is %v, want %v", what, got, want)
	}
	return nil
}

// Matches returns an error that names what was compared, unless got matches the regular expression.
func Matches(what, got, pattern string) error {
	if !regexp.MustCompile(pattern).MatchString(got) {
		return fmt.Errorf("%s is %q, want a match of %q", what, got, pattern)
	}
	return nil
}

// Absent takes the result of a Get, and passes if the object was not found.
func Absent(_ any, err error) error {
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err == nil:
		return errors.New("it still exists")
	default:
		return err
	}
}

// ExpectRefusal fails the test unless err is a validation error from the API server that matches the pattern.
func ExpectRefusal(t *testing.T, err error, pattern string) {
	t.Helper()
	if !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) {
		t.Errorf("want a refusal that matches %q, got the error %v", pattern, err)
	} else if err := Matches("the refusal", err.Error(), pattern); err != nil {
		t.Error(err)
	}
}
