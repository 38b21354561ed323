package sim

import "time"

// instant is virtual time since the start of a history.
type instant = time.Duration

// never is before every instant, by more than any timeout.
const never = -1000 * time.Hour

// epoch is the wall-clock time of instant zero on a host whose clock is right.
var epoch = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// clock runs events in the order of their time, and those of one time in the order in which they were added.
type clock struct {
	now    instant
	heap   []event
	added  uint64
	halted bool
}

type event struct {
	at    instant
	order uint64
	run   func()
}

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

func (c *clock) since(t instant) time.Duration { return c.now - t }

// after adds an event. The heap is written out here because container/heap would allocate for each one.
func (c *clock) after(wait time.Duration, run func()) {
	c.added++
	c.heap = append(c.heap, event{c.now + max(wait, 0), c.added, run})
	for i := len(c.heap) - 1; i > 0 && c.heap[i].before(&c.heap[(i-1)/2]); i = (i - 1) / 2 {
		c.heap[i], c.heap[(i-1)/2] = c.heap[(i-1)/2], c.heap[i]
	}
}

func (c *clock) pop() event {
	first, last := c.heap[0], len(c.heap)-1
	c.heap[0], c.heap = c.heap[last], c.heap[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && c.heap[child+1].before(&c.heap[child]) {
			child++
		}
		if !c.heap[child].before(&c.heap[i]) {
			break
		}
		c.heap[i], c.heap[child] = c.heap[child], c.heap[i]
	}
	return first
}

// every runs tick at an interval for as long as it returns true.
func (c *clock) every(interval time.Duration, tick func() bool) {
	var run func()
	run = func() {
		if tick() {
			c.after(interval, run)
		}
	}
	c.after(interval, run)
}

// runUntil runs events until done says so. An event may call it again, which is how the reconcile blocks in one goroutine.
func (c *clock) runUntil(done func() bool) {
	for !c.halted && len(c.heap) > 0 && !done() {
		next := c.pop()
		c.now = next.at
		next.run()
	}
}

func (c *clock) sleep(duration time.Duration) {
	over := false
	c.after(duration, func() { over = true })
	c.runUntil(func() bool { return over })
}
