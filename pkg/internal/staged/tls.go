package staged

import "time"

// TLS is a change of the servers' ports, or of which of them speak TLS.
//
// A server has one way to call its peers, and the cluster bus has one port. So all servers switch with one bundle, and those
// that have yet to get it cannot hear the others. No one may take that for a failure, which the stage before sees to.
const TLS Kind = "TLS"

// The stages of a change of TLS.
const (
	PrepareTLS Stage = "Prepare"
	GuardTLS   Stage = "Guard"
	SwitchTLS  Stage = "Switch"
	ReleaseTLS Stage = "Release"
)

// TLSFacts compare the published bundle with the accepted spec.
type TLSFacts struct {
	// Serving and Wanted identify the ports of each. They are the same while there is no bundle.
	Serving, Wanted string
	// Unprepared is why the servers cannot switch yet, and Unlinked names a pod that does not hear its peers. Each may be empty.
	Unprepared, Unlinked string
}

var tlsProcedure = procedure{
	kind: TLS, title: "changing TLS",
	stages: []stage{
		{name: PrepareTLS, doing: "Services get the new ports", reachesEveryone: true, obstacle: unrouted},
		{name: GuardTLS, doing: "agents answer for their primaries", reachesEveryone: true, obstacle: unprepared},
		{name: SwitchTLS, doing: "servers switch", reachesEveryone: true, obstacle: func(_ Change, f Facts) obstacle {
			if f.TLS.Unlinked != "" && f.TLS.Serving == f.TLS.Wanted {
				return obstacle{what: "waiting for " + f.TLS.Unlinked + " to hear its peers"}
			}
			return obstacle{}
		}},
		{name: ReleaseTLS, doing: "servers answer for themselves again", reachesEveryone: true},
	},
	steer: func(c Change, f Facts) Change {
		isDue := f.TLS.Serving != f.TLS.Wanted
		switch {
		case c.Stage == SwitchTLS: // Some servers may have switched. They switch again, under the same guard.
		case !isDue && c.Stage != ReleaseTLS:
			c.Stage = ""
		case isDue && (c.Stage == "" || c.Stage == ReleaseTLS || c.Target != f.TLS.Wanted):
			c.Stage = PrepareTLS
		}
		c.Target = f.TLS.Wanted
		return c
	},
}

func unprepared(_ Change, f Facts) obstacle { return obstacle{what: f.TLS.Unprepared} }

// routingTime is what kube-proxy needs for a Service's new port and then for its endpoints, with room to spare. No call can
// show that, since nothing listens yet. One that is made too early is not refused, and hangs for a minute or two.
const routingTime = 3 * time.Second

func unrouted(c Change, f Facts) obstacle {
	if until := c.Since.Add(routingTime); f.TLS.Unprepared == "" && f.Now.Before(until) {
		return obstacle{"the nodes have yet to route them", until}
	}
	return unprepared(c, f)
}
