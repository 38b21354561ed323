package state

import (
	"slices"
	"strings"

	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// The keys under which credentials are stored in a Secret.
const (
	keysKey             = "keys"
	stagedKey           = "staged"
	rotatedKey          = "rotated"
	defaultPasswordKey  = "default-password"
	sentinelPasswordKey = "sentinel-password"
	// ExporterPasswordKey is what the exporter's container reads.
	ExporterPasswordKey = "exporter-password"
)

// Credentials are an instance's generated secrets.
type Credentials struct {
	Keys protocol.Keys
	// Staged is true while the second key is the coming one rather than the past one.
	Staged bool
	// Rotated is the value of the annotation that asked for the latest rotation.
	Rotated                           string
	DefaultPassword, SentinelPassword string
	// ExporterPassword is outside the rotation, since the exporter reads it only when it starts.
	ExporterPassword string
}

// Encode returns the data of a Secret.
func (c Credentials) Encode() map[string][]byte {
	keys := make([]string, len(c.Keys))
	for i, key := range c.Keys {
		keys[i] = string(key)
	}
	data := map[string][]byte{
		keysKey:             []byte(strings.Join(keys, "\n")),
		defaultPasswordKey:  []byte(c.DefaultPassword),
		sentinelPasswordKey: []byte(c.SentinelPassword),
	}
	if c.ExporterPassword != "" {
		data[ExporterPasswordKey] = []byte(c.ExporterPassword)
	}
	if c.Rotated != "" {
		data[rotatedKey] = []byte(c.Rotated)
	}
	if c.Staged {
		data[stagedKey] = []byte("true")
	}
	return data
}

// DecodeCredentials reads the data of a Secret, and reports false if anything is missing from it.
func DecodeCredentials(data map[string][]byte) (Credentials, bool) {
	c := Credentials{
		Staged: len(data[stagedKey]) > 0, Rotated: string(data[rotatedKey]), ExporterPassword: string(data[ExporterPasswordKey]),
		DefaultPassword: string(data[defaultPasswordKey]), SentinelPassword: string(data[sentinelPasswordKey]),
	}
	for key := range strings.FieldsSeq(string(data[keysKey])) {
		c.Keys = append(c.Keys, protocol.Key(key))
	}
	return c, len(c.Keys) > 0 && c.DefaultPassword != "" && c.SentinelPassword != ""
}

// InUseBy returns the credentials with the keys that members were last given, if they have none of those. Such credentials
// were put back from before a rotation.
func (c Credentials) InUseBy(published protocol.Keys) Credentials {
	if len(published) > 0 && !slices.ContainsFunc(c.Keys, func(key protocol.Key) bool { return slices.Contains(published, key) }) {
		c.Keys, c.Staged = published, false
	}
	return c
}

// At returns the credentials as a stage of their rotation has them. Doing that again changes nothing.
func (c Credentials) At(rotation staged.Change, fresh func() protocol.Key) Credentials {
	isInUse := rotation.Stage == staged.UseKey || rotation.Stage == staged.RetireKey
	if rotation.Stage == staged.AcceptKey && len(c.Keys) == 1 {
		c.Keys, c.Staged = protocol.Keys{c.Keys[0], fresh()}, true
	}
	if isInUse && c.Staged && len(c.Keys) > 1 {
		c.Keys, c.Staged = protocol.Keys{c.Keys[1], c.Keys[0]}, false
	}
	if rotation.Stage == staged.RetireKey || rotation.Stage == staged.WithdrawKey {
		c.Keys, c.Staged = c.Keys[:1:1], false
	}
	if rotation.Stage != "" {
		c.Rotated = rotation.Target
	}
	return c
}

// Rotate takes the next of a rotation's three steps: accept a fresh key, use it, drop the old one. The caller must know
// that every member has the present keys, so that no two members are ever more than a step apart.
//
// Deprecated: The operator stores the stage, and uses At.
func (c Credentials) Rotate(request string, fresh protocol.Key) Credentials {
	switch {
	case len(c.Keys) > 1 && c.Staged:
		c.Keys, c.Staged = protocol.Keys{c.Keys[1], c.Keys[0]}, false
	case len(c.Keys) > 1:
		c.Keys = c.Keys[:1:1]
	case request != "" && request != c.Rotated:
		c.Keys, c.Staged, c.Rotated = protocol.Keys{c.Keys[0], fresh}, true, request
	}
	return c
}
