package protocol

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"valkeeper.dev/valkeeper/pkg/slots"
)

// Restore is in the bundle of a new instance until it has its data and has formed.
type Restore struct {
	// Attempt rises each time that the restore starts over. A member then drops what an earlier attempt gave it.
	Attempt int64 `json:"attempt"`
	// Loaders are, by shard, the members that wait for a snapshot before they start their server.
	Loaders []string `json:"loaders"`
}

// LoadState is how far a loader has come.
type LoadState string

// The states of a loader.
const (
	AwaitingLoad LoadState = "Awaiting"
	Loading      LoadState = "Loading"
	// Loaded lasts as long as the server that loaded the snapshot.
	Loaded LoadState = "Loaded"
)

// RestoreReport is a member's part in a restore.
type RestoreReport struct {
	// Attempt is the one that the member's data belongs to, or zero if it belongs to none.
	Attempt int64     `json:"attempt,omitempty"`
	Load    LoadState `json:"load,omitempty"`
}

// Load describes the snapshot in the body of a request.
type Load struct {
	Attempt int64     `json:"attempt"`
	Slots   slots.Set `json:"slots"`
}

// HeaderLoad holds the Load, as JSON.
const HeaderLoad = "Valkeeper-Load"

// Load streams a snapshot to a loader, and returns once its server has loaded it. A refusal is of the snapshot itself.
func (c *Client) Load(ctx context.Context, load Load, snapshot io.Reader) error {
	description, err := json.Marshal(load)
	if err != nil {
		return err
	}
	body, err := c.send(ctx, PathLoad, snapshot, http.Header{HeaderLoad: {string(description)}})
	if err != nil {
		return err
	}
	return body.Close()
}
