package staged

import "time"

// CA is a change of the authority that the servers' certificate is from.
const CA Kind = "CA"

// The stages of a change of CA.
const (
	TrustCA    Stage = "Trust"
	AnnounceCA Stage = "Announce"
	ServeCA    Stage = "Serve"
)

// CAFacts are about the published bundle.
type CAFacts struct {
	// Serving identifies the CA of the servers' certificate, and Coming one that they only trust so far. Each may be empty.
	Serving, Coming string
	// Delay is how long clients get to trust a new CA.
	Delay time.Duration
	// Expiry is that of the servers' certificate.
	Expiry time.Time
}

// expiryMargin leaves the last stage time to end before the old certificate does.
const expiryMargin = 10 * time.Minute

var caProcedure = procedure{
	kind: CA, title: "changing the CA",
	stages: []stage{
		{name: TrustCA, doing: "pods trust both", reachesEveryone: true},
		{name: AnnounceCA, doing: "the connection Secrets have both", obstacle: clientsNeedTime},
		{name: ServeCA, doing: "pods serve the new certificate", reachesEveryone: true, obstacle: func(c Change, f Facts) obstacle {
			if f.CA.Serving != c.Target {
				return obstacle{what: "waiting for a certificate from it"}
			}
			return obstacle{}
		}},
	},
	steer: func(c Change, f Facts) Change {
		switch ca := f.CA; {
		case ca.Coming != "" && ca.Coming != c.Target:
			c.Stage, c.Target = TrustCA, ca.Coming
		case ca.Coming == "" && ca.Serving != c.Target:
			c.Stage = "" // The source has gone back to the old CA.
		case ca.Coming == "" && c.Stage != "":
			c.Stage = ServeCA // The old certificate had expired.
		}
		return c
	},
}

func clientsNeedTime(c Change, f Facts) obstacle {
	until := c.Since.Add(f.CA.Delay)
	if latest := f.CA.Expiry.Add(-expiryMargin); latest.Before(until) {
		until = latest
	}
	if !f.Now.Before(until) {
		return obstacle{}
	}
	return obstacle{"clients have until " + until.UTC().Format(time.RFC3339) + " to trust the new one", until}
}
