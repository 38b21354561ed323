package effect

import (
	"time"

	"go.uber.org/zap"
)

// Outbox collects the effects of one Step, and the time of the next.
type Outbox struct {
	// Now is the time of the Step.
	Now      time.Time
	effects  []Effect
	deadline time.Time
}

// Begin starts a Step.
func (o *Outbox) Begin(now time.Time) {
	o.Now, o.effects, o.deadline = now, o.effects[:0], time.Time{}
}

// Emit adds an effect.
func (o *Outbox) Emit(effect Effect) { o.effects = append(o.effects, effect) }

// Effects returns those of the Step.
func (o *Outbox) Effects() []Effect { return o.effects }

// Due reports whether a time has come. If not, the core is woken then. Each Step has to ask again for what it still awaits.
func (o *Outbox) Due(at time.Time) bool {
	if !o.Now.Before(at) {
		return true
	}
	if o.deadline.IsZero() || at.Before(o.deadline) {
		o.deadline = at
	}
	return false
}

// Deadline returns the earliest time that was not yet Due.
func (o *Outbox) Deadline() time.Time { return o.deadline }

// Within reports whether a time is set and less than a duration ago.
func (o *Outbox) Within(duration time.Duration, of time.Time) bool {
	return Within(duration, of, o.Now)
}

// Within reports whether a time is set and less than a duration before now.
func Within(duration time.Duration, of, now time.Time) bool {
	return !of.IsZero() && now.Before(of.Add(duration))
}

// Info emits a log line.
func (o *Outbox) Info(message string, fields ...zap.Field) {
	o.Emit(Log{Level: zap.InfoLevel, Message: message, Fields: fields})
}

// Warn emits a warning.
func (o *Outbox) Warn(message string, fields ...zap.Field) {
	o.Emit(Log{Level: zap.WarnLevel, Message: message, Fields: fields})
}
