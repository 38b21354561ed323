package lifecycle

import "valkeeper.dev/valkeeper/pkg/protocol"

// SourceStage is where an instance stands with a source. It decides what clients and the follower may do.
type SourceStage string

// The stages.
const (
	// Standalone has never had anything to do with a source.
	Standalone SourceStage = "Standalone"
	// Checking finds out whether the instance has data that a copy would replace.
	Checking SourceStage = "Checking"
	// Declined has such data, and keeps it.
	Declined  SourceStage = "Declined"
	Copying   SourceStage = "Copying"
	Following SourceStage = "Following"
	// Opening has cut over, and still holds the follower's bookmarks.
	Opening SourceStage = "Opening"
	CutOver SourceStage = "CutOver"
	// Superseded was the source of an instance that has cut over.
	Superseded SourceStage = "Superseded"
)

// SourceEvent is what a reconcile finds about a source.
type SourceEvent string

// The events of following.
const (
	SourceNamed   SourceEvent = "named"
	SourceRemoved SourceEvent = "removed"
	// FoundOwnData: the instance has data that no follower put there.
	FoundOwnData SourceEvent = "ownData"
	// FoundInheritance: a new instance has data on its volumes, and a spec that has already asked for the cutover.
	FoundInheritance SourceEvent = "inherited"
	// DataYielded: a person has given up the instance's own data.
	DataYielded SourceEvent = "yielded"
	CopyNeeded  SourceEvent = "copyNeeded"
	CopyWhole   SourceEvent = "copyWhole"
	// CopyFinal: nothing more will be applied.
	CopyFinal SourceEvent = "copyFinal"
	CleanedUp SourceEvent = "cleanedUp"
	// HeldForGood: another instance's follower holds the members' writes, and has not let go.
	HeldForGood SourceEvent = "heldForGood"
	// Reopened: a person has a superseded instance take writes again.
	Reopened SourceEvent = "reopened"
)

var sources = table[SourceStage, SourceEvent]{
	{SourceNamed, []SourceStage{Standalone}, Checking, nil},
	{SourceRemoved, []SourceStage{Checking, Declined}, Standalone, nil},
	{FoundOwnData, []SourceStage{Checking, Copying, Following}, Declined, nil},
	{FoundInheritance, []SourceStage{Checking}, CutOver, nil},
	{DataYielded, []SourceStage{Declined, CutOver, Superseded}, Copying, nil},
	{CopyNeeded, []SourceStage{Checking, Following}, Copying, nil},
	{CopyWhole, []SourceStage{Checking, Copying}, Following, nil},
	{CopyFinal, []SourceStage{Checking, Copying, Following}, Opening, nil},
	{CleanedUp, []SourceStage{Opening}, CutOver, nil},
	{HeldForGood, []SourceStage{Standalone, Checking, Declined, Opening, CutOver}, Superseded, nil},
	{Reopened, []SourceStage{Superseded}, CutOver, nil},
}

// NextSource returns the stage after an event.
func NextSource(stage SourceStage, event SourceEvent) SourceStage { return sources.next(stage, event) }

// SourceDiagram draws the machine of following in Mermaid.
func SourceDiagram() (string, error) { return sources.diagram(Standalone) }

// SourceAllows is what a stage allows.
type SourceAllows struct {
	Clients protocol.Access
	// Follower is empty where none runs.
	Follower protocol.FollowerTask
}

var sourceAllows = map[SourceStage]SourceAllows{
	Checking:   {Follower: protocol.TaskInspect},
	Copying:    {Clients: protocol.Closed, Follower: protocol.TaskFollow},
	Following:  {Clients: protocol.ReadOnly, Follower: protocol.TaskFollow},
	Opening:    {Follower: protocol.TaskCleanUp},
	Superseded: {Clients: protocol.ReadOnly},
}

// SourceAllowed returns what a stage allows. Checking takes nothing from the clients of an instance that has formed.
func SourceAllowed(stage SourceStage, formed bool) SourceAllows {
	allows := sourceAllows[stage]
	if stage == Checking && !formed {
		allows.Clients = protocol.Closed
	}
	return allows
}
