package plan

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// announceNotices makes an Event of each new notice in an agent's report, even if the agent has since gone silent.
func (p *planner) announceNotices() {
	noticed := map[string]int64{}
	for _, m := range p.Members() {
		noticed[m.Name] = p.State.Noticed[m.Name]
		last := cmp.Or(m.Report, m.LastReport)
		if last == nil {
			continue
		}
		for _, notice := range last.Notices {
			if notice.At <= p.State.Noticed[m.Name] {
				continue
			}
			noticed[m.Name] = notice.At
			reason, message := describeNotice(m.Name, notice)
			p.add(Step{Member: Member{Shard: NoShard}, Action: Announce{}, Warning: true, Reason: reason, Why: message})
		}
	}
	maps.DeleteFunc(noticed, func(_ string, at int64) bool { return at == 0 })
	p.plan.State.Noticed = nil
	if len(noticed) > 0 {
		p.plan.State.Noticed = noticed
	}
}

func describeNotice(member string, notice protocol.Notice) (reason, message string) {
	const advice = "; raise the memory limit, or lower maxmemory, to leave room for that"
	switch {
	case notice.OverwrittenBy != "":
		return api.EventDataLost, fmt.Sprintf("%s has given up writes that it acknowledged and that never reached %s, now the primary", member, notice.OverwrittenBy)
	case notice.Busy != nil:
		return api.EventServerBusy, describeBusy(member, *notice.Busy)
	case notice.Relief == protocol.HeldForFork:
		return api.EventMemoryPressure, member + " holds writes until its fork has made a copy of the data, since copy-on-write is near the memory limit" + advice
	case notice.Relief == protocol.HeldForReplica:
		return api.EventMemoryPressure, member + " holds writes until its replica has loaded or saved the data, since the memory for those that wait is running out" + advice
	case notice.Relief == protocol.EndedChild:
		return api.EventMemoryPressure, member + " ended its fork before the memory limit was reached, and will hold writes during the next" + advice
	}
	return api.EventDriftReverted, fmt.Sprintf("%s put back %s, which had been changed by hand; spec.config makes a change last", member, strings.Join(notice.Reverted, ", "))
}

func describeBusy(member string, busy protocol.BusyNotice) string {
	message := fmt.Sprintf("%s was %s for %s", member, busyWith(busy.Cause), busy.Waited.Round(100*time.Millisecond))
	switch {
	case busy.ScriptKilled:
		return message + ", which is past spec.busyTimeout, so its agent sent SCRIPT KILL"
	case busy.Command != "":
		message += "; its slowest command was " + busy.Command
	}
	return message + "; a busy primary is replaced only after spec.busyTimeout"
}
