package audit

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Loss is the lost writes of one server that have one cause.
type Loss struct {
	Member, Server   string
	Cause            Cause
	Count, Confirmed int
	From, To         time.Time
}

func (l Loss) String() string {
	return fmt.Sprintf("%d writes (%d confirmed) that %s acknowledged from %s to %s: %s",
		l.Count, l.Confirmed, l.Member, Clock(l.From), Clock(l.To), l.Cause)
}

// Clock is how a report tells the time.
func Clock(moment time.Time) string { return moment.UTC().Format("15:04:05.000") }

// Judge returns every loss, allowed or not, and an error if the history breaks a promise.
func Judge(h History) ([]Loss, error) {
	writes := slices.SortedFunc(slices.Values(h.Writes), func(a, b Write) int { return a.Acked.Compare(b.Acked) })
	errs := h.twoWriters(writes)
	if !slices.ContainsFunc(writes, func(w Write) bool { return w.Confirmed }) {
		errs = append(errs, errors.New("no replica confirmed any write, so the round proves nothing"))
	}
	losses := h.losses(writes)
	for _, loss := range losses {
		switch {
		case loss.Cause == Forbidden:
			errs = append(errs, fmt.Errorf("lost %s", loss))
		case h.needsEvent(loss.Cause) && !h.DataLost:
			errs = append(errs, fmt.Errorf("no DataLost Event tells of %s", loss))
		}
	}
	return losses, errors.Join(errs...)
}

func (h History) losses(writes []Write) (losses []Loss) {
	for _, w := range writes {
		if !w.Lost {
			continue
		}
		cause := h.explain(w)
		i := slices.IndexFunc(losses, func(l Loss) bool { return l.Server == w.Server && l.Cause == cause })
		if i < 0 {
			i, losses = len(losses), append(losses, Loss{Member: w.Member, Server: w.Server, Cause: cause, From: w.Acked})
		}
		losses[i].To = w.Acked
		losses[i].Count++
		if w.Confirmed {
			losses[i].Confirmed++
		}
	}
	return losses
}
