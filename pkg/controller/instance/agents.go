package instance

import (
	"context"
	"time"

	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// handoverLimit covers the longest thing that an agent does before it answers.
const handoverLimit = 10 * time.Second

// agentClient calls agents, each under a time limit.
type agentClient struct {
	*agents.Links
	afterOrder func()
}

func (a agentClient) call(ctx context.Context, m plan.Member, limit time.Duration, do func(context.Context, *protocol.Client) error) error {
	agent, err := a.To(m.Name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return do(ctx, agent)
}

func (a agentClient) Push(ctx context.Context, m plan.Member, bundle *protocol.Bundle) error {
	return a.call(ctx, m, callLimit, func(ctx context.Context, agent *protocol.Client) error {
		if m.Running() {
			defer a.afterOrder()
		}
		return agent.Push(ctx, bundle)
	})
}

func (a agentClient) Order(ctx context.Context, m plan.Member, order protocol.Order) error {
	limit := callLimit
	if order.Succeed != nil {
		limit = handoverLimit
	}
	return a.call(ctx, m, limit, func(ctx context.Context, agent *protocol.Client) error {
		if order.Dial == nil { // A dial changes nothing.
			defer a.afterOrder()
		}
		return agent.Order(ctx, order)
	})
}

func (a agentClient) Check(ctx context.Context, m plan.Member, check protocol.Check) (checked protocol.CheckResult, err error) {
	err = a.call(ctx, m, callLimit, func(ctx context.Context, agent *protocol.Client) error {
		checked, err = agent.Check(ctx, check)
		return err
	})
	return checked, err
}
