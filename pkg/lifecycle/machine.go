// Package lifecycle holds the state machines of instances, users and backups, and the tables of what each state allows.
//
// A machine is a transition table and nothing more. It is rebuilt in each pass from the recorded phase and fed the one
// event that the pass's snapshot implies.
package lifecycle

import (
	"context"
	"errors"
	"fmt"

	"github.com/looplab/fsm"
)

// transition leads from any of several states to one.
type transition[State, Event ~string] struct {
	on   Event
	from []State
	to   State
}

type table[State, Event ~string] []transition[State, Event]

func (t table[State, Event]) machine(state State) *fsm.FSM {
	events := make(fsm.Events, len(t))
	for i, tr := range t {
		events[i] = fsm.EventDesc{Name: string(tr.on), Dst: string(tr.to)}
		for _, from := range tr.from {
			events[i].Src = append(events[i].Src, string(from))
		}
	}
	return fsm.NewFSM(string(state), events, nil)
}

// next returns the state after an event. An event that the table does not list for a state leaves it as it is.
func (t table[State, Event]) next(state State, event Event) State {
	machine := t.machine(state)
	// Never the pass's context: a cancelled one would leave the machine in the middle of a transition.
	err := machine.Event(context.Background(), string(event))
	if _, unlisted := errors.AsType[fsm.InvalidEventError](err); err != nil && !unlisted {
		panic(fmt.Sprintf("the lifecycle table is wrong for %s in %s: %v", event, state, err))
	}
	return State(machine.Current())
}

func (t table[State, Event]) diagram(start State) (string, error) {
	return fsm.VisualizeWithType(t.machine(start), fsm.MermaidStateDiagram)
}
