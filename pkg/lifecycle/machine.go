// Package lifecycle holds the state machines of instances, users and backups.
//
// A machine is rebuilt in each reconcile and fed one event. It answers with a transition and that transition's effects, in
// the order in which they must be carried out. It does no I/O: each controller has one file, effects.go, that executes
// them. A table by state says what must hold between transitions, so that drift is repaired.
package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/looplab/fsm"
)

// Effect is something that a transition does. Carrying one out twice is harmless.
type Effect string

// The effects that several machines have.
const (
	AddFinalizer    Effect = "addFinalizer"
	RemoveFinalizer Effect = "removeFinalizer"
)

// Transition is a machine's answer to an event. From and To are equal if the event changes nothing.
type Transition[State ~string] struct {
	From, To State
	// Effects are carried out in order. One that fails or has to wait holds back the rest.
	Effects []Effect
}

// transition is a row of a table. It leads from any of several states to one.
type transition[State, Event ~string] struct {
	on      Event
	from    []State
	to      State
	effects []Effect
}

type table[State, Event ~string] []transition[State, Event]

func (t table[State, Event]) machine(state State, callbacks fsm.Callbacks) *fsm.FSM {
	events := make(fsm.Events, len(t))
	for i, row := range t {
		events[i] = fsm.EventDesc{Name: string(row.on), Dst: string(row.to)}
		for _, from := range row.from {
			events[i].Src = append(events[i].Src, string(from))
		}
	}
	return fsm.NewFSM(string(state), events, callbacks)
}

// step feeds one event to a machine. An event that the table does not list for a state changes nothing. A row may lead
// from a state to itself, and then only has effects.
func (t table[State, Event]) step(state State, event Event) Transition[State] {
	if t.row(state, event) < 0 {
		return Transition[State]{From: state, To: state} // This is the common case, and spares building a machine.
	}
	var effects []Effect
	machine := t.machine(state, fsm.Callbacks{"after_event": func(_ context.Context, e *fsm.Event) {
		effects = slices.Clone(t[t.row(State(e.Src), Event(e.Event))].effects)
	}})
	// Never the reconcile's context: a cancelled one would leave the machine in the middle of a transition.
	err := machine.Event(context.Background(), string(event))
	_, stayed := errors.AsType[fsm.NoTransitionError](err)
	if err != nil && !stayed {
		panic(fmt.Sprintf("the lifecycle table is wrong for %s in %s: %v", event, state, err))
	}
	return Transition[State]{From: state, To: State(machine.Current()), Effects: effects}
}

func (t table[State, Event]) next(state State, event Event) State { return t.step(state, event).To }

// row returns the index of the row for a state and an event, or -1.
func (t table[State, Event]) row(from State, event Event) int {
	return slices.IndexFunc(t, func(row transition[State, Event]) bool { return row.on == event && slices.Contains(row.from, from) })
}

// diagram draws every move in Mermaid, labelled "event / effects".
func (t table[State, Event]) diagram(start State) (string, error) {
	var moves []string
	for _, row := range t {
		label, separator := string(row.on), " / "
		for _, effect := range row.effects {
			label += separator + string(effect)
			separator = ", "
		}
		for _, from := range row.from {
			moves = append(moves, fmt.Sprintf("    %s --> %s: %s\n", from, row.to, label))
		}
	}
	slices.Sort(moves)
	return fmt.Sprintf("stateDiagram-v2\n    [*] --> %s\n%s", start, strings.Join(moves, "")), nil
}
