package member

import (
	"context"
	"net"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Order implements pod.Service.
func (a *agent) Order(ctx context.Context, order protocol.Order) error {
	if order.AwaitRoute != nil {
		awaitRoute(ctx, *order.AwaitRoute)
		return nil
	}
	if order.Dial != nil {
		return dial(ctx, *order.Dial, dialLimit)
	}
	if order.Register != nil {
		a.update(func(s *state) { s.witness(*order.Register) })
		return nil
	}
	if order.HoldWrites {
		a.update(func(s *state) { s.holdAskedAt = time.Now() })
		a.guard.Raise()
		return nil
	}
	if order.Depose != 0 {
		return a.depose(order.Depose)
	}
	a.acting.Lock()
	defer a.acting.Unlock()
	defer a.Report(ctx)

	switch {
	case order.Salvage:
		a.salvage = a.read().copy.Damaged
		a.wake.Raise()
		return nil
	case order.Dismiss:
		a.update(func(s *state) {
			if !s.demotedAt.IsZero() && s.dismissedAt.IsZero() {
				s.dismissedAt = time.Now()
			}
		})
		return nil
	}

	if err := a.look(ctx); err != nil {
		return err
	}
	s := a.read()
	switch {
	case s.server != protocol.Running:
		return protocol.Refuse("the server is %s", s.server)
	case order.Appoint != nil:
		return a.appoint(ctx, *order.Appoint)
	case order.Revoke != 0:
		return a.revoke(order.Revoke)
	case order.Succeed != nil:
		return a.succeed(ctx, *order.Succeed)
	case s.cluster != nil:
		return a.clusterOrder(ctx, order, s)
	}
	return protocol.Refuse("this agent does not know the order")
}

const (
	// routeLimit bounds the wait for a route, since some networks never let a pod reach itself through a Service.
	routeLimit = 2 * time.Second
	dialLimit  = 500 * time.Millisecond
)

func awaitRoute(ctx context.Context, to protocol.Endpoint) {
	ctx, cancel := context.WithTimeout(ctx, routeLimit)
	defer cancel()
	for dial(ctx, to, routeLimit/10) != nil && ctx.Err() == nil {
		time.Sleep(alertTick)
	}
}

func dial(ctx context.Context, to protocol.Endpoint, limit time.Duration) error {
	conn, err := (&net.Dialer{Timeout: limit}).DialContext(ctx, "tcp", to.String())
	if err != nil {
		return protocol.Refuse("%v", err)
	}
	return conn.Close()
}
