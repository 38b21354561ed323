package reconcile

import (
	"cmp"
	"errors"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Result is what a part of a reconcile met. None of it stops the other parts. The zero value means that all went well.
type Result struct {
	// Stalls need a person.
	Stalls []plan.Stall
	// Waiting is the first obstacle that will pass by itself.
	Waiting string
	// Errs are failures that are worth another try.
	Errs []error
	// RequeueAfter is when to reconcile again if nothing happens, or zero for never.
	RequeueAfter time.Duration

	// acted is true if a plan had steps.
	acted bool
}

// Err returns the failures as one error, or nil.
func (r Result) Err() error { return errors.Join(r.Errs...) }

// And returns both results as one. What the receiver met comes first.
func (r Result) And(other Result) Result {
	r.Stalls, r.Errs = slices.Concat(r.Stalls, other.Stalls), slices.Concat(r.Errs, other.Errs)
	r.acted = r.acted || other.acted
	r.Await(other.Waiting)
	r.Requeue(other.RequeueAfter)
	return r
}

// Await notes an obstacle that will pass.
func (r *Result) Await(what string) { r.Waiting = cmp.Or(r.Waiting, what) }

// Stall notes a problem whose cure a watch will show.
func (r *Result) Stall(reason, message string) {
	r.Stalls = append(r.Stalls, plan.Stall{Reason: reason, Message: message})
}

// StallAndRetry notes a problem outside the instance. No watch shows when it has gone.
func (r *Result) StallAndRetry(reason, message string) {
	r.Stall(reason, message)
	r.Requeue(kube.RefusalMemory / 2)
}

// Requeue asks for another reconcile within the given time, if that is positive.
func (r *Result) Requeue(after time.Duration) {
	if after > 0 && (r.RequeueAfter == 0 || after < r.RequeueAfter) {
		r.RequeueAfter = after
	}
}

// StallError is an error that needs a person.
type StallError struct{ Reason, Message string }

func (e *StallError) Error() string { return e.Message }

// Fail sorts errors into what needs a person, what will pass, and what is worth another try. It ignores nil.
func (r *Result) Fail(errs ...error) {
	for _, err := range errs {
		if err != nil {
			r.fail(err)
		}
	}
}

func (r *Result) fail(err error) {
	stall, isStall := errors.AsType[*StallError](err)
	taken, isTaken := errors.AsType[*kube.TakenError](err)
	_, isNewerFormat := errors.AsType[*state.NewerFormatError](err)
	switch {
	case errors.Is(err, ErrOutOfTime):
		r.Await(err.Error())
		r.Requeue(time.Millisecond)
	case isStall:
		r.StallAndRetry(stall.Reason, stall.Message)
	case isTaken && taken.Leaving:
		r.Await(taken.Error())
	case isTaken:
		r.StallAndRetry(api.ReasonNameConflict, err.Error())
	case isNewerFormat || kube.IsRefused(err):
		r.StallAndRetry(api.ReasonRefused, err.Error())
	default:
		r.Errs = append(r.Errs, err)
	}
}

// Failed returns the result of a part that met only these errors.
func Failed(errs ...error) Result {
	var result Result
	result.Fail(errs...)
	return result
}
