package member

import (
	"context"
	"time"

	"go.uber.org/zap"
)

// hungFor is how long after a pause the agent looks for clients that it has left hanging.
const hungFor = 5 * time.Second

// dropHungClients follows up each pause of writes: a hold, a handover or the end of an atomic move. A client that is
// disconnected tries again, and one that hangs may have no timeout.
func (a *agent) dropHungClients(ctx context.Context) error {
	s := a.read()
	sincePause := min(time.Since(s.hold.renewedAt), time.Since(s.heldAt), time.Since(s.ledUntil), time.Since(s.movedAt))
	if a.version.Major() < 9 || sincePause > hungFor || time.Since(a.sweptAt) < time.Second {
		return nil
	}
	a.sweptAt = time.Now()
	dropped, err := a.server.DropHungClients(ctx)
	if dropped > 0 {
		a.Log.Warn("disconnected clients whose pipelines the server left unfinished after a pause", zap.Int("clients", dropped))
	}
	return err
}
