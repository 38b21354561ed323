package effect

import "errors"

// Task is work of a core that may span several Steps. It calls done once, when it has ended.
type Task func(done func(error))

// InOrder returns a task that runs the given ones in turn, and ends at the first that fails.
func InOrder(tasks ...Task) Task {
	return func(done func(error)) {
		rest := tasks
		var next func(error)
		next = func(err error) {
			if err != nil || len(rest) == 0 {
				done(err)
				return
			}
			task := rest[0]
			rest = rest[1:]
			task(next)
		}
		next(nil)
	}
}

// EachOf returns a task that runs the given ones in turn, whatever fails, and joins their errors.
func EachOf(tasks ...Task) Task {
	return func(done func(error)) {
		rest := tasks
		var failures error
		var next func(error)
		next = func(err error) {
			if err != nil {
				failures = errors.Join(failures, err)
			}
			if len(rest) == 0 {
				done(failures)
				return
			}
			task := rest[0]
			rest = rest[1:]
			task(next)
		}
		next(nil)
	}
}

// Decide returns a task that chooses what to do when its turn comes, from the state at that time.
func Decide(choose func() Task) Task {
	return func(done func(error)) { choose()(done) }
}

// Do returns a task that only changes the core's state.
func Do(change func()) Task {
	return func(done func(error)) {
		change()
		done(nil)
	}
}

// Fail returns a task that ends at once with the error.
func Fail(err error) Task { return func(done func(error)) { done(err) } }

// Nothing is the task that ends at once.
func Nothing(done func(error)) { done(nil) }

// Regardless returns a task that runs the given one and ignores its error.
func Regardless(task Task) Task {
	return func(done func(error)) { task(func(error) { done(nil) }) }
}
