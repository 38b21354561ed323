package member

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// awaitCure returns when another start is worth a try.
func (a *agent) awaitCure(ctx context.Context, failedWith *protocol.Bundle, filesAtFault bool) error {
	for since := time.Now(); time.Since(since) < bootRetry && a.bundles.Current() == failedWith; {
		if filesAtFault || a.volume.hasLaterCommands(a.version) {
			if cured, err := a.cureDamage(ctx); cured || err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-a.bundles.Changed:
		case <-a.wake:
		case <-time.After(restingTick):
		}
	}
	return nil
}

// cureDamage gives up damaged files only for a peer that is the primary of a copy at least as new, or on a person's word.
func (a *agent) cureDamage(ctx context.Context) (bool, error) {
	a.acting.Lock()
	defer a.acting.Unlock()
	switch primary, found := a.donor(ctx, a.bundles.Current()); {
	case found:
		a.Log.Warn("setting the files aside to rebuild from the primary", zap.String("primary", primary.Name))
	case !a.salvage && a.volume.record.Term != 0:
		return false, nil
	case a.salvage && a.volume.record.AOF && a.truncateAOF(ctx):
		a.salvage = false
		return true, nil
	default:
		a.Log.Warn("setting the damaged files aside to start empty")
	}
	a.salvage = false
	return true, a.volume.setAside()
}

// giveUpUnfitFiles lets a replica go back to the version that its primary still runs. It also keeps one that skipped
// commands from resuming where its snapshot ends, holes and all.
func (a *agent) giveUpUnfitFiles(ctx context.Context, bundle *protocol.Bundle) error {
	a.acting.Lock()
	defer a.acting.Unlock()
	unfit := a.volume.tooNewFor(a.version) || a.volume.record.Skipped
	if self, _ := a.self(bundle); !unfit || !a.volume.holds(bundle.Instance, self.Shard) {
		return nil
	}
	primary, found := a.donor(ctx, bundle)
	if !found || primary.Report.Version.Major() > a.version.Major() {
		return nil
	}
	a.Log.Warn("setting unfit files aside to rebuild from the primary", zap.String("primary", primary.Name))
	return a.volume.setAside()
}

// donor returns the shard's primary, if its copy is at least as new as the volume's.
func (a *agent) donor(ctx context.Context, bundle *protocol.Bundle) (election.Member, bool) {
	_, others := a.self(bundle)
	primary, found := a.peers.Survey(ctx, others, bundle.Keys).Primary()
	return primary, found && primary.Report.Copy.Term >= a.volume.record.Term
}

// truncateAOF cuts the append-only file at the first damage, and reports whether there was any that it could cut.
func (a *agent) truncateAOF(ctx context.Context) bool {
	check := func(args ...string) error {
		cmd := exec.CommandContext(ctx, "valkey-check-aof", append(args, a.volume.path(aofManifest))...)
		cmd.Stdin, cmd.Stdout = strings.NewReader("y\n"), os.Stdout
		return cmd.Run()
	}
	return check() != nil && check("--fix") == nil
}
