//go:build sweep

package e2e

import (
	"errors"
	"regexp"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const shopPassword = "the-same-on-both-sides"

// sites are the two sides of the guide to disaster recovery. east is in the first cluster, which a disaster can strike.
type sites struct {
	guide      *fw.Guide
	east, west *fw.Instance
	// shop is the application. It runs in west's cluster, and reaches both sides by their load balancers.
	shop *fw.Client
}

// TestSites takes one architecture at a time, because a disaster strikes the whole cluster.
func TestSites(t *testing.T) {
	for _, arch := range fw.Architectures {
		t.Run(string(arch), func(t *testing.T) {
			s := setUpSites(t, arch)
			fw.Step(t, "follows", s.startFollowing)
			// The old side returns from a disaster in another state if it has once been a standby itself.
			if arch == v1alpha1.ArchReplica {
				s.surviveDisaster(t)
				fw.Step(t, "switches back", s.switchToEast)
				fw.Step(t, "switches over", s.switchToWest)
			} else {
				fw.Step(t, "switches over", s.switchToWest)
				fw.Step(t, "switches back", s.switchToEast)
				s.surviveDisaster(t)
			}
		})
	}
}

func setUpSites(t *testing.T, arch v1alpha1.Arch) *sites {
	t.Helper()
	east, west := fw.NewNamespace(t), fw.NewSecondSiteNamespace(t)
	guide := east.Guide(t, "disaster-recovery.md", "arch: cluster", fw.ArchSpec(arch), "--timeout=1h", "--timeout="+fw.Patience.String())
	guide.AddContext(t, "east", east)
	guide.AddContext(t, "west", west)
	guide.Save(t, "shop-password.txt", shopPassword)
	guide.Follow(t, "Set up both sides")
	return &sites{guide: guide, east: east.Instance(t, "cache"), west: west.Instance(t, "cache"), shop: west.Client(t)}
}

func shopEntrance(t *testing.T, in *fw.Instance) wire.Target {
	t.Helper()
	return in.Entrances(t)[0].As("shop", shopPassword)
}

// expectStandby compares the two sides, on which nothing may be writing.
func (s *sites) expectStandby(t *testing.T, standby, active *fw.Instance) {
	t.Helper()
	standby.AwaitWhole(t)
	standby.ExpectCopy(t, active.Digest(t))
	fw.Require(t, errors.Join(isReadOnly(t, standby), s.shop.Answers(shopEntrance(t, standby), "SET intruder 1", fw.NoPermission)))
}

func (s *sites) startFollowing(t *testing.T) {
	s.east.WriteSample(t, wire.Sample{FieldTTLs: true})
	s.guide.Follow(t, "Start following")
	s.expectStandby(t, s.west, s.east)
	fw.Require(t, fw.Matches("the status", s.guide.Follow(t, "Watch it"), string(v1alpha1.SourceFollowing)))
	follower := fw.User{NS: s.east.NS, Name: "follower"}.AwaitReady(t)
	fw.Require(t, s.east.Answers(t, follower, s.east.Primary(t, 0), "CONFIG GET maxmemory", fw.NoPermission))
}

func (s *sites) switchToWest(t *testing.T) {
	s.switchOver(t, s.east, s.west, "A planned switchover", "follow the new side")
}

func (s *sites) switchToEast(t *testing.T) {
	s.switchOver(t, s.west, s.east, "The way back", "follow the old side again")
}

func (s *sites) switchOver(t *testing.T, from, to *fw.Instance, cutOver, follow string) {
	t.Helper()
	tally := s.shop.StartTally(t, shopEntrance(t, from))
	fw.Require(t, fw.Matches("the advice", s.guide.Follow(t, cutOver), "every write has arrived.*can become the standby"))
	// The writer is still at the old side, so a write that this took after the cutover would count as lost.
	fw.Eventually(t, "the old side to refuse the writer", func() error {
		return fw.Matches("its last error", tally.Progress(t).LastError, fw.NoPermission)
	})
	tally.ExpectAt(t, shopEntrance(t, to))
	from.AwaitWhole(t)
	to.ExpectDigest(t, from.Digest(t))

	tally = s.shop.StartTally(t, shopEntrance(t, to))
	s.guide.Follow(t, follow)
	s.awaitArrival(t, tally, from)
	s.expectStandby(t, from, to)
}

// awaitArrival stops a writer on the active side, and waits until the standby has each of its writes once.
func (s *sites) awaitArrival(t *testing.T, tally *fw.Tally, standby *fw.Instance) {
	t.Helper()
	tally.AwaitWrites(t)
	standby.AwaitWhole(t)
	fw.Eventually(t, "the writes to reach the standby", func() error {
		return fw.Equal("the audit", tally.Audit(t, shopEntrance(t, standby)), wire.Discrepancies{})
	})
}

func (s *sites) surviveDisaster(t *testing.T) {
	t.Helper()
	east, west := shopEntrance(t, s.east), shopEntrance(t, s.west)
	arrived := s.shop.StartTally(t, east)
	s.awaitArrival(t, arrived, s.west)
	interrupted := s.shop.StartTally(t, east)
	restore := fw.LoseFirstSite(t)

	fw.Step(t, "cuts over by force", func(t *testing.T) {
		// A person may give the order before the standby has noticed the loss, or afterwards.
		if s.west.Arch(t) == v1alpha1.ArchReplica {
			s.west.AwaitSource(t, v1alpha1.SourceDisconnected)
		}
		fw.Require(t, fw.Matches("the advice", s.guide.Follow(t, "After a disaster"), "(?s)gave up.*keep them stopped"))
		arrived.ExpectAt(t, west)
		found := interrupted.Audit(t, west)
		fw.Require(t, fw.Equal("the audit, losses aside,", found, wire.Discrepancies{Lost: found.Lost}))
	})
	tally := s.shop.StartTally(t, west)
	restore()

	fw.Step(t, "makes the old side the standby on a person's word", func(t *testing.T) {
		fw.Eventually(t, "the old side to take a write", func() error { return s.shop.Answers(east, "SET stray 1", fw.OK) })
		fw.Eventually(t, "its client to run again", func() error { return s.east.NS.Client(t).Order(wire.PathPing, struct{}{}) })
		s.east.AwaitWhole(t)
		s.guide.Follow(t, "When the old side returns")
		var answer string
		question := regexp.MustCompile(regexp.QuoteMeta(v1alpha1.AnnotationConfirm) + `=replace-\w+`)
		fw.Eventually(t, "the old side to ask", func() error {
			status := s.guide.Follow(t, "read the question")
			answer = question.FindString(status)
			return fw.Matches("its status", status, question.String())
		})
		fw.Require(t, s.shop.Answers(east, "GET stray", "^1$"))
		fw.Must(s.guide.Shell(question.ReplaceAllLiteralString(s.guide.Text(t, "answer it", "sh"), answer)))(t)
		s.awaitArrival(t, tally, s.east)
		s.expectStandby(t, s.east, s.west)
		fw.Require(t, s.shop.Answers(east, "EXISTS stray", "^0$"))
	})
}
