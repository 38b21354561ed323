package agents

import (
	"context"
	"time"
)

// Recognize is Grantor().Recognize.
//
// Deprecated: Use the Grantor.
func (ls *Links) Recognize(primary string, term int64) { ls.grantor.Recognize(primary, term) }

// LastVouch is Grantor().LastGrant.
//
// Deprecated: Use the Grantor.
func (ls *Links) LastVouch() time.Time { return ls.grantor.LastGrant() }

// Look is Poll.
//
// Deprecated: Use Poll.
func (ls *Links) Look(ctx context.Context) map[string]Answer { return ls.Poll(ctx) }
