package plan

import "time"

// Timeouts are what a bundle says of leases. Grantors wait for Failure before they replace a primary, and primaries count
// their leases by Lease.
type Timeouts struct{ Failure, Lease time.Duration }

// Toward takes one step to the wanted timeout: leases shorten before the wait does, and lengthen after. The caller must know
// that every pod which may run has the present values, so that no lease is ever longer than any grantor waits.
func (t Timeouts) Toward(wanted time.Duration) Timeouts {
	if t.Lease > wanted || t.Failure == wanted {
		t.Lease = wanted
	} else {
		t.Failure = wanted
	}
	return t
}
