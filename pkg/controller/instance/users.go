package instance

import (
	"context"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/accounts"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
)

// Each reconcile reads every user. Spacing reconciles out by the number of users keeps the work for many new ones linear.
const reconcilePerUser = 400 * time.Microsecond

// users is the link to the user controller.
type users struct {
	*client
	directory *accounts.Directory
	board     *accounts.Board
}

func (u users) Declare(ctx context.Context, all []*api.ValkeyUser) (declarations []accounts.Declaration, result reconcile.Result) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	for _, user := range all {
		if user.DeletionTimestamp == nil {
			declared, err := u.directory.Declare(ctx, user, u.cluster.Users.Namesakes(user))
			declarations = append(declarations, declared)
			result.Fail(err)
		}
	}
	return declarations, result
}

func (u users) Post(posting accounts.Posting) { u.board.Post(u.key, posting) }
