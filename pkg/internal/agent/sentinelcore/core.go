// Package sentinelcore makes every decision of a Sentinel's agent. It is an effect.Core: it does no I/O and reads no clock.
//
// Sentinel has no CONFIG command and never forgets a peer by itself. So to change anything but an account, the agent writes
// a new configuration that carries over the Sentinel's votes and choices, and restarts the process, which takes milliseconds.
package sentinelcore

import (
	"errors"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	restingTick       = 500 * time.Millisecond
	alertTick         = 100 * time.Millisecond
	alertFor          = 6 * time.Second
	unresponsiveAfter = 2 * time.Second
	// failoverLimit is how long a stopping Sentinel lets a failover that it leads go on toward the promotion.
	failoverLimit = 3 * time.Second
)

// Core is the agent of one Sentinel.
type Core struct {
	identity Identity
	out      effect.Outbox
	bundle   *protocol.Bundle

	polls effect.Poller
	// views are the groups as the Sentinel saw them at viewedAt.
	views    []protocol.GroupView
	viewedAt time.Time
	// writers holds, by group, what its latest primary has registered.
	writers map[string]protocol.Writer
	// owners holds, by group, the last instance that had the name.
	owners   map[string]string
	patience patience

	process process
	// syncing is true during a sync, and waiting are the callers of the next.
	syncing               bool
	waiting               []effect.SyncRequest
	nextSyncAt, changedAt time.Time
	stoppingSince         time.Time
}

// New returns the core of an agent that has just started.
func New(identity Identity, bundle *protocol.Bundle) *Core {
	c := &Core{identity: identity, bundle: bundle, writers: map[string]protocol.Writer{}, owners: map[string]string{}}
	c.noteOwners()
	c.patience = patience{out: &c.out, groups: map[string]*busyPrimary{}}
	c.process = process{identity: identity, out: &c.out, corrections: corrections{out: &c.out, self: identity.Name, doubts: map[string]time.Time{}}}
	return c
}

// Step implements effect.Core.
func (c *Core) Step(event effect.Event, now time.Time) []effect.Effect {
	c.out.Begin(now)
	c.handle(event)
	for c.polls.Expire(&c.out) {
	}
	c.patience.advance(c.bundle.Groups)
	if !c.syncing && (len(c.waiting) > 0 || c.out.Due(c.nextSyncAt)) {
		c.sync()
	}
	if c.polls.Start(now) {
		c.out.Emit(Poll{Groups: c.bundle.Groups, Then: c.onPoll(now)})
	}
	c.polls.Expire(&c.out) // This only sets the deadline of a wait that has just begun.
	return c.out.Effects()
}

// Deadline implements effect.Core.
func (c *Core) Deadline() time.Time { return c.out.Deadline() }

func (c *Core) handle(event effect.Event) {
	switch e := event.(type) {
	case effect.Completed:
		e()
	case effect.BundleChanged:
		c.bundle, c.nextSyncAt = e.Bundle, time.Time{}
		c.noteOwners()
	case effect.Changed:
		c.changedAt = c.out.Now
	case effect.Terminate:
		c.stoppingSince, c.nextSyncAt = c.out.Now, time.Time{}
	case SentinelExited:
		c.out.Emit(effect.Exit{Err: errors.New("the Sentinel ended: " + e.Outcome)})
	case effect.ReportRequest:
		c.freshReport(func(report *protocol.Report) { e.Answer(&c.out, report, nil) })
	case effect.SyncRequest:
		c.waiting = append(c.waiting, e)
	case effect.OrderRequest:
		c.carryOut(e.Body, func(err error) { e.Answer(&c.out, struct{}{}, err) })
	}
}

// noteOwners forgets what is known of a group whose name has passed to another instance.
func (c *Core) noteOwners() {
	for _, group := range c.bundle.Groups {
		if group.Instance == "" {
			continue
		}
		if before := c.owners[group.Name]; before != "" && before != group.Instance {
			delete(c.writers, group.Name)
		}
		c.owners[group.Name] = group.Instance
	}
}

func (c *Core) onPoll(began time.Time) func(Polled) {
	return func(polled Polled) {
		if polled.Err == nil {
			c.views, c.viewedAt = polled.Views, began
		}
		c.polls.Finish(c.out.Now, polled.Err)
	}
}

// freshReport polls and publishes. A poll that fails shows in the age of what is known.
func (c *Core) freshReport(then func(*protocol.Report)) {
	c.polls.Await(c.out.Now.Add(effect.ReportWait), func(error) {
		report := c.report()
		c.out.Emit(effect.Publish{Report: report})
		then(report)
	})
}

func (c *Core) report() *protocol.Report {
	report := &protocol.Report{
		Member: c.identity.Name, Generation: c.process.generation, Version: c.identity.Version, Stopping: !c.stoppingSince.IsZero(),
		SwitchesPorts: true,
	}
	// One slow answer changes nothing but the age of what is known, which a lease takes into account.
	switch age := c.out.Now.Sub(c.viewedAt); {
	case c.process.generation == 0:
		report.State = protocol.Starting
	case age > unresponsiveAfter:
		report.State = protocol.Unresponsive
	default:
		report.State, report.Open = protocol.Running, true
		for _, view := range c.views {
			view.LastPong += age
			view.LastPong = c.patience.lastHeard(view)
			view.Writer = c.writers[view.Name]
			report.Groups = append(report.Groups, view)
		}
	}
	return report
}

// Ready reports whether Services should route to a Sentinel.
func Ready(report *protocol.Report, bundle *protocol.Bundle) bool {
	return report.Open && (len(report.Groups) > 0 || len(bundle.Groups) == 0)
}

func failingOver(report *protocol.Report) bool {
	return slices.ContainsFunc(report.Groups, func(view protocol.GroupView) bool { return view.FailingOver })
}

// sync polls the Sentinel, and restarts it if it needs another configuration.
func (c *Core) sync() {
	callers, bundle := c.waiting, c.bundle
	c.syncing, c.waiting = true, nil
	finish := func(*protocol.Report) {
		c.syncing, c.nextSyncAt = false, c.out.Now.Add(restingTick)
		if c.out.Within(alertFor, c.changedAt) || !c.stoppingSince.IsZero() {
			c.nextSyncAt = c.out.Now.Add(alertTick)
		}
		if c.bundle != bundle {
			c.nextSyncAt = time.Time{}
		}
		for _, caller := range callers {
			caller.Answer(&c.out, struct{}{}, nil)
		}
	}
	c.freshReport(func(report *protocol.Report) {
		_, listed := bundle.Member(c.identity.Name)
		finishesFailover := failingOver(report) && c.out.Within(failoverLimit, c.stoppingSince)
		switch {
		case report.Stopping && !finishesFailover:
			c.out.Emit(Stop{Then: func(struct{}) { c.out.Emit(effect.Exit{}) }}) // This sync never ends, so no other starts it again.
		case !listed || report.Stopping || report.State == protocol.Unresponsive || failingOver(report):
			finish(report)
		default:
			c.process.converge(bundle, report, func(result outcome) {
				if result == restarted {
					c.patience.reset()
				}
				if result == unchanged {
					finish(report)
				} else {
					c.freshReport(finish)
				}
			})
		}
	})
}

func (c *Core) carryOut(order protocol.Order, answer func(error)) {
	switch {
	case order.Register != nil:
		c.register(*order.Register)
		answer(nil)
	case order.FailOver != nil:
		c.failOver(*order.FailOver, answer)
	case order.Proclaim != nil:
		c.proclaim(*order.Proclaim, answer)
	default:
		answer(protocol.Refuse("a Sentinel does not know the order"))
	}
}

func (c *Core) register(order protocol.Register) {
	if order.Writer.Compare(c.writers[order.Group]) > 0 {
		c.writers[order.Group] = order.Writer
	}
	isLatest := c.writers[order.Group].Term == order.Writer.Term
	isNamed := slices.ContainsFunc(c.views, func(view protocol.GroupView) bool {
		return view.Name == order.Group && view.Primary == order.Writer.Primary
	})
	if order.Busy && isLatest && isNamed {
		c.patience.extend(order.Group, order.Writer.Primary)
	}
}

func (c *Core) failOver(order protocol.FailOver, answer func(error)) {
	c.freshReport(func(report *protocol.Report) {
		if view, _ := report.Group(order.Group); view.Primary != order.From {
			answer(protocol.Refuse("the primary is now %q", view.Primary))
			return
		}
		c.out.Emit(ForceFailover{Group: order.Group, Then: func(err error) {
			if errors.Is(err, valkey.ErrInProgress) {
				err = nil
			}
			c.freshReport(func(*protocol.Report) { answer(err) })
		}})
	})
}

func (c *Core) proclaim(order protocol.Proclaim, answer func(error)) {
	for _, group := range c.bundle.Groups {
		if primary, isMember := protocol.Find(group.Members, order.Choice.Member); isMember && group.Name == order.Group {
			c.out.Emit(Proclaim{Group: group.Name, Primary: primary.Endpoint, Epoch: order.Choice.Epoch, Then: answer})
			return
		}
	}
	answer(protocol.Refuse("%s is no member of %s", order.Choice.Member, order.Group))
}
