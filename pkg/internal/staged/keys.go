package staged

// Keys is a rotation of the instance key, from which the internal passwords derive.
const Keys Kind = "Keys"

// The stages of a rotation.
const (
	AcceptKey   Stage = "Accept"
	UseKey      Stage = "Use"
	RetireKey   Stage = "Retire"
	WithdrawKey Stage = "Withdraw"
)

// KeyFacts are about the stored credentials.
type KeyFacts struct {
	// Requested is the value of the annotation, and Rotated the one that asked for the latest rotation.
	Requested, Rotated string
	// HasSecond is true while two keys are accepted.
	HasSecond bool
}

var keysProcedure = procedure{
	kind: Keys, title: "rotating the internal passwords",
	stages: []stage{
		{name: AcceptKey, doing: "pods accept the new ones too", reachesEveryone: true},
		{name: UseKey, doing: "pods use the new ones", reachesEveryone: true},
		{name: RetireKey, doing: "pods drop the old ones", reachesEveryone: true},
	},
	undo: stage{name: WithdrawKey, doing: "pods drop the new ones again", reachesEveryone: true},
	steer: func(c Change, f Facts) Change {
		keys := f.Keys
		switch {
		// An earlier release began it, or the credentials are a copy or were put back.
		case c.Stage == "" && keys.HasSecond:
			c.Stage, c.Origin, c.Target = AcceptKey, keys.Rotated, keys.Rotated
		case c.Stage == "" && keys.Requested != "" && keys.Requested != keys.Rotated:
			c.Stage, c.Origin, c.Target = AcceptKey, keys.Rotated, keys.Requested
		// Once a pod may use the new key, the way back is another rotation.
		case c.Stage == AcceptKey && c.Target != c.Origin && keys.Requested == c.Origin:
			c.Stage, c.Target = WithdrawKey, c.Origin
		}
		return c
	},
}
