package instance

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/acl"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/accounts"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// Each pass reads every user, and each new bundle holds every account. Spacing them out by the number of users keeps the
// work for many new ones linear.
const (
	passPerUser   = 400 * time.Microsecond
	bundlePerUser = 1500 * time.Microsecond
)

// userAccounts is what a pass makes of an instance's users.
type userAccounts struct {
	users []*api.ValkeyUser
	// accounts are for the bundle.
	accounts []protocol.Account
	// objections are servers' reasons to refuse rules, by the name of the ValkeyUser.
	objections map[string]string
	// overLimit holds the accounts that the bundle has no room for as they are declared.
	overLimit map[string]bool
	// defaultPassword is for the connection Secret, or "" to leave that as it is.
	defaultPassword string
	// awaited names a valid user that has no account yet.
	awaited string
}

func (p *pass) declaredUsers() []*api.ValkeyUser {
	if p.subject.spec().SentinelsOnly {
		return nil
	}
	return p.cluster.Users.OfInstance(p.key)
}

// gatherUsers works out the accounts. Whatever is wrong with a user, it keeps the rules and passwords that it last had.
func (p *pass) gatherUsers(ctx context.Context) userAccounts {
	gathered := userAccounts{users: p.declaredUsers(), defaultPassword: p.credentials.DefaultPassword}
	treatment := lifecycle.Allowed(p.phase).Users
	declarations, stored := p.declarations(ctx, gathered.users), p.storedAccounts()
	untilNextBundle := time.Duration(len(stored))*bundlePerUser - time.Since(p.publishedAt)
	frozen := p.paused() || treatment != lifecycle.UsersApplied
	var verdicts map[string]string
	if !frozen {
		verdicts = p.checkRules(ctx, declarations, stored)
	}

	gathered.objections = map[string]string{}
	overridden := false
	for _, declared := range declarations {
		user := declared.User
		account, had := stored.of(user)
		account.Name, account.Owner = user.Username(), string(user.UID)
		objection, checked := verdicts[user.Name]
		if gathered.objections[user.Name] = objection; checked && objection == "" {
			account.Rules = declared.Rules.Words
		}
		if len(declared.Hashes) > 0 && !p.paused() {
			account.Hashes, account.Anonymous = declared.Hashes, false
		}
		admitted := had || kube.HasFinalizer(user) && len(account.Rules) > 0 && len(account.Hashes) > 0
		if admitted && !had && untilNextBundle > 0 {
			admitted = false
			p.recheckIn(untilNextBundle)
		}
		if !admitted || treatment == lifecycle.UsersWait {
			if declared.Problem == nil && objection == "" && user.Status.Phase != api.UserFailed {
				gathered.awaited = user.Name
			}
			continue
		}
		gathered.accounts = append(gathered.accounts, account)
		if account.Name == acl.DefaultUser {
			overridden, gathered.defaultPassword = true, ""
			if len(declared.Hashes) > 0 {
				gathered.defaultPassword = declared.Password
			}
		}
	}
	if p.stored.state.Restore != nil {
		gathered.accounts = []protocol.Account{acl.ClosedAccount()}
	} else if !overridden {
		gathered.accounts = append(gathered.accounts, acl.DefaultAccount(p.credentials.DefaultPassword))
	}
	if p.stored.state.Accepted.HasExporter() && p.credentials.ExporterPassword != "" {
		gathered.accounts = append(gathered.accounts, acl.ExporterAccount(p.credentials.ExporterPassword))
	}
	gathered.accounts, gathered.overLimit = acl.Admit(gathered.accounts, stored, p.bundleSizeWithoutAccounts())
	return gathered
}

// declarations reads the users that have a claim to an account.
func (p *pass) declarations(ctx context.Context, users []*api.ValkeyUser) []accounts.Declaration {
	// A slow API server must not hold up a failover.
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	var declarations []accounts.Declaration
	for _, user := range users {
		if user.DeletionTimestamp != nil {
			continue
		}
		declared, err := p.directory.Declare(ctx, user, p.cluster.Users.Namesakes(user))
		if p.fail(err); !declared.Outranked {
			declarations = append(declarations, declared)
		}
	}
	return declarations
}

func (p *pass) bundleSizeWithoutAccounts() int {
	rest := *p.stored.bundle
	rest.Accounts = nil
	encoded, _ := json.Marshal(rest) // It was decoded from JSON.
	return len(encoded)
}

// accountsByName are those of the stored bundle.
type accountsByName map[string]protocol.Account

func (p *pass) storedAccounts() accountsByName {
	stored := make(accountsByName, len(p.stored.bundle.Accounts))
	for _, account := range p.stored.bundle.Accounts {
		stored[account.Name] = account
	}
	return stored
}

func (stored accountsByName) of(user *api.ValkeyUser) (protocol.Account, bool) {
	if account, ok := stored[user.Username()]; ok && account.Owner == string(user.UID) {
		return account, true
	}
	return protocol.Account{}, false
}

// checkRules returns a server's objection, or "", to the rules of each user whose rules are new. It asks the oldest
// server, which knows the fewest commands.
func (p *pass) checkRules(ctx context.Context, declarations []accounts.Declaration, stored accountsByName) map[string]string {
	running := slices.DeleteFunc(p.snapshot.Members(), func(m plan.Member) bool { return !m.Running() || m.Report.Stopping })
	if len(running) == 0 {
		return nil
	}
	judge := slices.MinFunc(running, func(a, b plan.Member) int {
		return cmp.Or(cmp.Compare(a.Report.Version.Number(), b.Report.Version.Number()), cmp.Compare(workload(a), workload(b)))
	})

	questions, asked := map[string]string{}, map[string]bool{}
	var check protocol.Check
	for _, declared := range declarations {
		if account, _ := stored.of(declared.User); len(declared.Rules.Words) == 0 || slices.Equal(account.Rules, declared.Rules.Words) {
			continue
		}
		question := spec.Digest(declared.Rules) + string(judge.Pod.UID)
		questions[declared.User.Name] = question
		_, known := p.ruleVerdicts[question]
		if !known && !asked[question] {
			asked[question] = true
			check.Rules = append(check.Rules, protocol.RuleCheck{Account: question, Rules: declared.Rules.Words, Named: declared.Rules.Named})
		}
	}
	var verdict protocol.CheckResult
	if len(check.Rules) > 0 {
		var err error
		if verdict, err = p.check(ctx, judge, check); err != nil {
			p.fail(err)
			return nil
		}
	}
	remembered, verdicts := map[string]string{}, map[string]string{}
	for user, question := range questions {
		verdicts[user] = cmp.Or(p.ruleVerdicts[question], verdict.Rules[question])
		remembered[question] = verdicts[user]
	}
	p.ruleVerdicts = remembered
	return verdicts
}

// workload orders members by how likely they are to be slow to answer.
func workload(m plan.Member) int {
	switch {
	case m.Report.Busy != "":
		return 2
	case m.Report.Primary:
		return 1
	}
	return 0
}

// post tells the user controller what the members have.
func (p *pass) post() {
	if len(p.users.users) == 0 {
		return
	}
	posting := accounts.Posting{Outcomes: map[string]accounts.Outcome{}, Summary: accounts.Summary{
		Instance: p.resource.GetUID(), Users: lifecycle.Allowed(p.phase).Users, Paused: p.paused(),
		Connection: p.connection(),
	}}
	rejected := map[string]string{}
	for _, m := range p.snapshot.Members() {
		if posting.Members++; !m.Running() {
			continue
		}
		if posting.Answering++; m.Report.Generation == p.stored.bundle.Generation {
			posting.Current++
			for account, words := range m.Report.RejectedAccounts {
				rejected[account] = m.Name + " refuses them: " + strings.TrimSpace(words)
			}
		}
	}
	published := p.storedAccounts()
	for _, user := range p.users.users {
		stored, has := published.of(user)
		outcome := accounts.Outcome{
			User: user.UID, Generation: user.Generation, Stored: stored, Objection: p.users.objections[user.Name],
			Dropped: user.DeletionTimestamp != nil && !has, OverLimit: p.users.overLimit[user.Username()],
		}
		if has {
			outcome.Objection = cmp.Or(outcome.Objection, rejected[stored.Name])
		}
		posting.Outcomes[user.Name] = outcome
	}
	p.board.Post(p.key, posting)
}

// postNothing lets deleted users go when the instance cannot be worked on at all. A later pass that can drops their
// accounts, since it finds no resource for them.
func (p *pass) postNothing() {
	if len(p.declaredUsers()) == 0 {
		return
	}
	posting := accounts.Posting{Outcomes: map[string]accounts.Outcome{}, Summary: accounts.Summary{Instance: p.resource.GetUID(), Users: lifecycle.UsersKept}}
	stored := p.storedAccounts()
	for _, user := range p.cluster.Users.OfInstance(p.key) {
		if user.DeletionTimestamp == nil {
			continue
		}
		posting.Outcomes[user.Name] = accounts.Outcome{User: user.UID, Dropped: true}
		if _, stays := stored.of(user); stays {
			p.tell(plan.Step{Reason: api.EventAccountLeft, Warning: true, Why: "the account " + user.Username() +
				" of a deleted user stays on the members until what the status names is put right"})
		}
	}
	p.board.Post(p.key, posting)
}
