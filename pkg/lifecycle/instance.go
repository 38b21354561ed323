package lifecycle

import api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"

// Event is what a snapshot of an instance shows.
type Event string

// The events of an instance.
const (
	// Usable: there is a good spec, now or from before, and its names are free.
	Usable Event = "usable"
	// Whole: every requested member is up, current and in sync.
	Whole Event = "whole"
	// Changing: a change is being carried out, and nothing else is wrong.
	Changing Event = "changing"
	// Broken: a member or shard is missing or behind.
	Broken Event = "broken"
	// Halted: the spec says stopped, and no pod is left.
	Halted Event = "halted"
	// Deleted: the resource has a deletion timestamp.
	Deleted Event = "deleted"
)

const (
	pending      = api.PhasePending
	initializing = api.PhaseInitializing
	ready        = api.PhaseReady
	updating     = api.PhaseUpdating
	degraded     = api.PhaseDegraded
	stopped      = api.PhaseStopped
	deleting     = api.PhaseDeleting
)

// The effects that only instances have.
const (
	// CreateUsers waits until every valid user has its account in the bundle.
	CreateUsers   Effect = "createUsers"
	OpenServices  Effect = "openServices"
	CloseServices Effect = "closeServices"
	// ReleaseUsers waits until no user of the instance carries a finalizer.
	ReleaseUsers Effect = "releaseUsers"
)

var instances = table[api.Phase, Event]{
	{Usable, []api.Phase{pending}, initializing, nil},
	{Whole, []api.Phase{initializing}, ready, []Effect{AddFinalizer, CreateUsers, OpenServices}},
	{Whole, []api.Phase{updating, degraded}, ready, nil},
	{Changing, []api.Phase{ready, degraded}, updating, nil},
	{Broken, []api.Phase{ready, updating}, degraded, nil},
	{Halted, []api.Phase{initializing, ready, updating, degraded}, stopped, []Effect{CloseServices}},
	{Whole, []api.Phase{stopped}, ready, []Effect{OpenServices}},
	{Changing, []api.Phase{stopped}, updating, []Effect{OpenServices}},
	{Broken, []api.Phase{stopped}, degraded, []Effect{OpenServices}},
	{Deleted, []api.Phase{pending, initializing, ready, updating, degraded, stopped}, deleting, []Effect{CloseServices, ReleaseUsers, RemoveFinalizer}},
}

// Facts are what the machine of an instance goes by.
type Facts struct {
	// Reported is the phase in the status. It only tells apart phases on the same side of forming.
	Reported api.Phase
	// Formed is true once the instance has been whole.
	Formed bool
	// Pending are the effects of the move from Initializing to Ready that are still to be carried out.
	Pending []Effect
	Event   Event
}

// Step returns the transition that the facts call for. An instance is in To once the effects are done, and in From
// until then.
func Step(facts Facts) Transition[api.Phase] {
	from := Resume(facts.Reported, facts.Formed)
	if facts.Formed && len(facts.Pending) > 0 {
		// The move into Ready goes on whatever befalls a member meanwhile, or the Services could open before the users exist.
		if facts.Event != Halted && facts.Event != Deleted {
			return Transition[api.Phase]{From: initializing, To: ready, Effects: facts.Pending}
		}
		from = initializing
	}
	return instances.step(from, facts.Event)
}

// Next returns an instance's phase after an event.
func Next(phase api.Phase, event Event) api.Phase { return instances.next(phase, event) }

// Diagram draws the machine of instances in Mermaid.
func Diagram() (string, error) { return instances.diagram(pending) }

// Resume returns the phase that a reconcile starts from. The status is only a report and may be stale or erased, so whether
// the instance has formed decides on which side of Ready it is.
func Resume(reported api.Phase, formed bool) api.Phase {
	afterForming := reported == ready || reported == updating || reported == degraded || reported == stopped
	switch {
	case formed && afterForming:
		return reported
	case formed:
		return ready
	case reported == initializing:
		return initializing
	}
	return pending
}

// Exposure is what client Services do.
type Exposure int

// The degrees of exposure.
const (
	NoServices Exposure = iota
	RouteNowhere
	// RouteToHealthy routes to the members that are fit to serve.
	RouteToHealthy
)

// Users is what happens to declared accounts.
type Users int

// The treatments of users.
const (
	// UsersWait gives servers the internal accounts only.
	UsersWait Users = iota
	// UsersKept keeps the accounts there are and drops deleted ones, but admits no new user.
	UsersKept
	UsersApplied
	UsersReleased
)

// Finalizer is what happens to the instance's finalizer.
type Finalizer int

// The treatments of a finalizer.
const (
	// FinalizerLeft neither adds nor removes it.
	FinalizerLeft Finalizer = iota
	FinalizerAdded
	// FinalizerReleased removes it once nothing that depends on it carries one.
	FinalizerReleased
)

// Allows is what a state of an instance allows.
type Allows struct {
	// Members is true when pods and their Services are made and repaired.
	Members bool
	// Forming is true when an empty member may found a new instance.
	Forming   bool
	Exposure  Exposure
	Users     Users
	Finalizer Finalizer
}

var allows = map[api.Phase]Allows{
	pending:      {},
	initializing: {Members: true, Forming: true, Exposure: RouteNowhere},
	ready:        {Members: true, Exposure: RouteToHealthy, Users: UsersApplied, Finalizer: FinalizerAdded},
	updating:     {Members: true, Exposure: RouteToHealthy, Users: UsersApplied},
	degraded:     {Members: true, Exposure: RouteToHealthy, Users: UsersApplied},
	stopped:      {Members: true, Exposure: RouteNowhere, Users: UsersKept},
	deleting:     {Exposure: RouteNowhere, Users: UsersReleased, Finalizer: FinalizerReleased},
}

// Allowed returns what a phase allows. Nothing else decides exposure, users or finalizers.
func Allowed(phase api.Phase) Allows { return allows[phase] }
