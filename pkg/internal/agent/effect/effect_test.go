package effect

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"
)

var (
	noon      = time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)
	errFailed = errors.New("it failed")
)

func TestDeadlineIsTheEarliestTimeThatThisStepAwaits(t *testing.T) {
	var out Outbox
	out.Begin(noon)
	if !out.Due(time.Time{}) || !out.Due(noon) || !out.Deadline().IsZero() {
		t.Error("a time that has come is not due, or sets a deadline")
	}
	for _, wait := range []time.Duration{time.Minute, time.Second, time.Hour} {
		if out.Due(noon.Add(wait)) {
			t.Errorf("a time %s ahead is due", wait)
		}
	}
	if got := out.Deadline().Sub(noon); got != time.Second {
		t.Errorf("the deadline is in %s", got)
	}
	out.Emit(Exit{})
	if out.Begin(noon); !out.Deadline().IsZero() || len(out.Effects()) > 0 {
		t.Error("a step inherits from the one before")
	}
}

func TestWithinEndsWhenTheDurationHasPassed(t *testing.T) {
	for of, want := range map[time.Time]bool{noon: true, noon.Add(1 - time.Second): true, noon.Add(-time.Second): false, {}: false} {
		if Within(time.Second, of, noon) != want {
			t.Errorf("%s is within a second: %v", of, !want)
		}
	}
}

func TestTasksRunInTurnAndEndOnce(t *testing.T) {
	var ran string
	note := func(name string) Task { return Do(func() { ran += name }) }
	for name, c := range map[string]struct {
		task Task
		ran  string
		err  error
	}{
		"InOrder of nothing":        {InOrder(), "", nil},
		"InOrder":                   {InOrder(note("a"), Nothing, note("b")), "ab", nil},
		"InOrder stops at an error": {InOrder(note("a"), Fail(errFailed), note("b")), "a", errFailed},
		"EachOf goes on":            {EachOf(Fail(errFailed), note("a"), Fail(errors.ErrUnsupported)), "a", errFailed},
		"Regardless hides an error": {InOrder(Regardless(Fail(errFailed)), note("a")), "a", nil},
		"Decide chooses late":       {InOrder(note("a"), Decide(func() Task { return note(ran) })), "aa", nil},
	} {
		var ends []error
		ran = ""
		c.task(func(err error) { ends = append(ends, err) })
		if ran != c.ran || len(ends) != 1 || !errors.Is(ends[0], c.err) {
			t.Errorf("%s: it runs %q, and ends with %v", name, ran, ends)
		}
	}
}

func TestNextTaskWaitsForOneThatSpansSteps(t *testing.T) {
	for name, combine := range map[string]func(...Task) Task{"InOrder": InOrder, "EachOf": EachOf} {
		var resume func(error)
		var ranNext bool
		combine(func(done func(error)) { resume = done }, Do(func() { ranNext = true }))(func(error) {})
		if ranNext {
			t.Errorf("%s does not wait", name)
		}
		if resume(nil); !ranNext {
			t.Errorf("%s does not go on", name)
		}
	}
}

// callers notes how each wait for a poll has ended.
type callers struct {
	Poller
	ended []string
}

func (c *callers) await(name string, limit time.Duration) {
	c.Await(noon.Add(limit), func(err error) { c.ended = append(c.ended, fmt.Sprint(name, " ", err)) })
}

func (c *callers) want(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(c.ended, want) {
		t.Fatalf("the waits have ended with %q, want %q", c.ended, want)
	}
	c.ended = nil
}

func TestCallersShareAPollThatBeginsAfterTheyAsked(t *testing.T) {
	var c callers
	c.await("a", time.Hour)
	c.await("b", time.Hour)
	c.Start(noon)
	if c.await("late", time.Hour); c.Start(noon) {
		t.Fatal("two polls are in flight")
	}
	c.Finish(noon, nil)
	c.want(t, "a <nil>", "b <nil>")

	c.Start(noon)
	c.Finish(noon, errFailed)
	c.want(t, "late it failed")
	if c.Start(noon) {
		t.Error("it polls for no one")
	}
}

func TestWaitEndsAtItsDeadlineAndThePollGoesOn(t *testing.T) {
	var c callers
	var out Outbox
	c.await("patient", time.Minute)
	c.await("hasty", time.Second)
	c.Start(noon)
	c.await("late", time.Second)
	for out.Begin(noon.Add(time.Second)); c.Expire(&out); {
	}
	c.want(t, "hasty "+ErrNoAnswer.Error(), "late "+ErrNoAnswer.Error())
	if !out.Deadline().Equal(noon.Add(time.Minute)) {
		t.Errorf("the core is woken at %s", out.Deadline())
	}
	c.Finish(out.Now, nil)
	c.want(t, "patient <nil>")
}

func TestSlowPollsAreSpacedOut(t *testing.T) {
	const ms = time.Millisecond
	for took, want := range map[time.Duration]time.Duration{ms: 40 * ms, 10 * ms: 200 * ms, time.Second: 500 * ms} {
		var c callers
		c.await("a", time.Hour)
		c.Start(noon)
		c.Finish(noon.Add(took), nil)
		if got := c.Pace(40*ms, 500*ms); got != want {
			t.Errorf("after a poll of %s the interval is %s, want %s", took, got, want)
		}
	}
}
