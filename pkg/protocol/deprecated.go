package protocol

import (
	"context"
	"time"
)

// Earlier names of the types.
type (
	Appoint      = Promote      // Deprecated: Use Promote.
	Succeed      = Switchover   // Deprecated: Use Switchover.
	Promise      = HeartbeatAck // Deprecated: Use HeartbeatAck.
	Vouch        = LeaseGrant   // Deprecated: Use LeaseGrant.
	YieldRequest = PauseRequest // Deprecated: Use PauseRequest.
	Yielded      = Paused       // Deprecated: Use Paused.
	Verdict      = CheckResult  // Deprecated: Use CheckResult.
)

// Deprecated: Use GrantLease.
func (c *Client) Vouch(ctx context.Context, grant LeaseGrant) error { return c.GrantLease(ctx, grant) }

// Deprecated: Use PauseWrites.
func (c *Client) Yield(ctx context.Context) (Paused, error) {
	return c.PauseWrites(ctx, PauseRequest{})
}

// Deprecated: Use Notify.
func (c *Client) Nudge(ctx context.Context) error { return c.Notify(ctx) }

// Deprecated: Use Poll.
func (l *Link) Look(ctx context.Context, limit time.Duration) (*Report, error) {
	return l.Poll(ctx, limit)
}
