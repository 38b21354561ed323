package view

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// Render writes a status for people. Problems come before the members, so that a small screen still shows them.
func Render(status Status, style Style) string {
	sections := []string{style.summary(status)}
	for _, problem := range status.Problems {
		sections = append(sections, style.problem(problem))
	}
	sections = append(sections, style.members(status), style.users(status.Users))
	var notes string
	for _, note := range status.Notes {
		notes += style.field(cell{"Note", faint}, cell{note, faint})
	}
	return strings.Join(slices.DeleteFunc(append(sections, notes), func(section string) bool { return section == "" }), "\n")
}

var phaseColours = map[api.Phase]colour{api.PhaseReady: green, api.PhaseDegraded: red, api.PhaseStopped: plain}

func (s Style) summary(status Status) string {
	traits := []string{string(status.Arch)}
	if status.Version != "" {
		traits = append(traits, "Valkey "+status.Version)
	}
	if status.TLS {
		traits = append(traits, "TLS")
	}
	if traits = append(traits, "memory only"); status.Storage != "" {
		traits[len(traits)-1] = status.Storage + " volumes"
	}
	tint, settled := phaseColours[status.Phase]
	if !settled {
		tint = yellow
	}

	text := s.labelled(cell{"Instance", faint}, s.paint(cell{status.Namespace + "/" + status.Name, bold})+" ("+Printable(strings.Join(traits, ", "))+")")
	text += s.field(cell{"Phase", faint}, cell{cmp.Or(string(status.Phase), "none yet"), tint})
	message := status.Message
	for _, problem := range slices.Backward(status.Problems) {
		message = strings.TrimSuffix(strings.TrimSuffix(message, problem.Cause), "; ") // It is shown below.
	}
	if message != "" {
		text += s.field(cell{}, cell{text: message})
	}
	if len(status.Conditions) > 0 {
		text += s.labelled(cell{"Conditions", faint}, s.conditions(status))
	}
	if status.Secret != "" {
		text += s.field(cell{"Secret", faint}, cell{text: status.Secret})
	}
	return text + s.changes(status) + s.source(status) + s.field(cell{"Backup", faint}, cell{text: status.backups()})
}

func (s Style) conditions(status Status) string {
	var words []string
	for _, condition := range status.Conditions {
		holds, tint := condition.Status == metav1.ConditionTrue, faint
		switch wanted := condition.Type == api.ConditionReady || condition.Type == api.ConditionAvailable; {
		case wanted && holds:
			tint = green
		case condition.Type == api.ConditionAvailable && status.Source.refusesWrites():
		case condition.Type == api.ConditionAvailable, condition.Type == api.ConditionStalled && holds:
			tint = red
		case wanted || holds:
			tint = yellow
		}
		words = append(words, s.paint(cell{condition.Type + "=" + string(condition.Status), tint}))
	}
	return strings.Join(words, "  ")
}

func (status Status) backups() string {
	backup := status.Backup
	if backup == nil {
		return "not set up"
	}
	parts := []string{"none yet"}
	if last := backup.LastSuccess; last != nil {
		parts[0] = last.Name + " completed " + status.since(last.Time) + " ago"
	}
	if backup.Failing() {
		parts = append(parts, backup.LastFailure.Name+" failed "+status.since(backup.LastFailure.Time)+" ago")
	}
	if backup.Schedule != "" {
		parts = append(parts, "schedule "+backup.Schedule)
	}
	return strings.Join(parts, "; ")
}

func (status Status) since(then metav1.Time) string {
	if then.IsZero() {
		return ""
	}
	return duration.HumanDuration(max(0, status.Time.Sub(then.Time))) // Clocks differ.
}

func (s Style) problem(problem Problem) string {
	text := s.field(cell{"Problem", red}, cell{problem.Reason, bold}) +
		s.field(cell{"Cause", faint}, cell{text: problem.Cause}) +
		s.field(cell{"Next", faint}, cell{text: problem.Next})
	if problem.Command != "" {
		text += s.labelled(cell{}, s.paint(cell{problem.Command, cyan})) // On one line, so that it can be copied.
	}
	return text
}

// branch is a shard or the Sentinels.
type branch struct {
	title   string
	members []Member
}

func (s Style) members(status Status) string {
	var branches []branch
	for _, shard := range status.Shards {
		title := s.paint(cell{"shard " + strconv.Itoa(shard.Index), bold})
		if status.Arch == api.ArchCluster {
			last := status.Shards[len(status.Shards)-1].Index
			title += strings.Repeat(" ", len(strconv.Itoa(last))-len(strconv.Itoa(shard.Index))) + "  " + s.slots(shard.Slots, cyan)
		}
		branches = append(branches, branch{title, shard.Members})
	}
	if len(status.UnownedSlots) > 0 {
		branches = append(branches, branch{title: s.paint(cell{"unowned", red}) + "  " + s.slots(status.UnownedSlots, red)})
	}
	if len(status.Sentinels) > 0 {
		title := s.paint(cell{"sentinels", bold})
		if status.SharedSentinels != "" {
			title += " shared, from ValkeySentinel " + Printable(status.SharedSentinels)
		}
		branches = append(branches, branch{title, status.Sentinels})
	}

	var rows [][]cell
	for _, b := range branches {
		for i, member := range b.members {
			rows = append(rows, status.row(member, i == len(b.members)-1))
		}
	}
	if len(rows) == 0 {
		return ""
	}
	head, lines := s.table([]string{"MEMBER", "ROLE", "STATE", "NODE", "ZONE", "LAG", "MEMORY", "KEYS", "VERSION", "RESTARTS", "AGE"}, rows)
	tree := []string{head}
	for _, b := range branches {
		tree = append(append(tree, b.title), lines[:len(b.members)]...)
		lines = lines[len(b.members):]
	}
	return strings.Join(tree, "\n") + "\n"
}

func (status Status) row(member Member, last bool) []cell {
	twig, role, state := "├─ ", cell{text: cmp.Or(string(member.Role), "-")}, cell{string(member.State), yellow}
	if last {
		twig = "└─ "
	}
	if member.Role == api.RolePrimary {
		role.colour = bold
	}
	if member.State == Ready {
		state.colour = green
	} else if needsPerson(member.State) || member.State == Silent {
		state.colour = red
	}
	var lag, memory, keys, version, restarts cell
	if live := member.Live; live != nil {
		memory.text, keys.text = Bytes(live.UsedMemory), strconv.FormatInt(live.Keys, 10)
		if live.MaxMemory > 0 {
			memory.text += "/" + Bytes(live.MaxMemory)
			if live.UsedMemory >= live.MaxMemory/10*9 {
				memory.colour = yellow
			}
		}
		if live.Lag != nil {
			lag.text = Bytes(*live.Lag)
		}
	}
	if slices.ContainsFunc(status.Shards, func(shard Shard) bool { return shard.runsOtherThan(status.Version) }) {
		version.text = member.Version
	}
	if member.Restarts > 0 {
		restarts = cell{strconv.Itoa(int(member.Restarts)), yellow}
	}
	return []cell{
		{text: twig + member.Pod}, role, state, {text: member.Node}, {text: member.Zone},
		lag, memory, keys, version, restarts, {text: status.since(member.Created)},
	}
}

func (s Shard) runsOtherThan(version string) bool {
	return slices.ContainsFunc(s.Members, func(m Member) bool { return m.Version != "" && m.Version != version })
}

const barCells = 32

// slots draws where in the whole range a set lies: full for a cell that it fills, shaded for one that it shares.
func (s Style) slots(set slots.Set, tint colour) string {
	const perCell = slots.Total / barCells
	var bar strings.Builder
	for first := 0; first < slots.Total; first += perCell {
		switch (slots.Set{{First: first, Last: first + perCell - 1}}).Without(set).Count() {
		case 0:
			bar.WriteString("█")
		case perCell:
			bar.WriteString("·")
		default:
			bar.WriteString("▒")
		}
	}
	text := s.paint(cell{bar.String(), tint}) + "  " + strconv.Itoa(set.Count()) + " slots"
	const mostRanges = 3
	switch {
	case len(set) > mostRanges:
		text += fmt.Sprintf(" in %d ranges", len(set))
	case len(set) > 0:
		text += ": " + set.String()
	}
	return text
}

var userColours = map[api.UserPhase]colour{api.UserReady: green, api.UserFailed: red}

func (s Style) users(users []User) string {
	if len(users) == 0 {
		return ""
	}
	var rows [][]cell
	for _, user := range users {
		var admin, message cell
		if user.Admin {
			admin.text = "yes"
		}
		if user.Phase == api.UserPending {
			message.text = user.Message
		}
		phase := cell{string(cmp.Or(user.Phase, api.UserPending)), cmp.Or(userColours[user.Phase], yellow)}
		rows = append(rows, []cell{{text: user.Name}, {text: user.Username}, admin, phase, {text: user.Secret}, message})
	}
	head, lines := s.table([]string{"USER", "USERNAME", "ADMIN", "PHASE", "SECRET", "MESSAGE"}, rows)
	return head + "\n" + strings.Join(lines, "\n") + "\n"
}
