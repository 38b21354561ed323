// Package protocol is what the operator and the agents say to each other: the bundle that configures a member, the
// report that describes it, the orders that change it, and the authenticated channel that carries them.
//
// Old agents outlive an operator upgrade, and new agents read old bundles. Within a Version fields are only ever
// added, and their zero value must mean what their absence meant.
package protocol

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/staged"
)

// Version is the version of the bundle format and of the agent's HTTP interface.
const Version = 1

// The ports of a member pod.
const (
	ServerPort   = 6379
	BusPort      = 16379
	SentinelPort = 26379
	AgentPort    = 7379
	ProbePort    = 7380
	ExporterPort = 9121
	// SearchPort is where the search modules of a cluster call each other. The module derives it from ServerPort.
	SearchPort = 26673
)

// Where a member pod keeps its files.
const (
	DataDir    = "/data"
	RunDir     = "/opt/valkeeper/run"
	BundleDir  = "/opt/valkeeper/config"
	BundleFile = "bundle.json"
	// SocketFile is the server's, below RunDir. It has a folder of its own, which the exporter mounts.
	SocketFile = "socket/valkey.sock"
)

// DefaultBusyTimeout applies where the spec sets no busyTimeout.
const DefaultBusyTimeout = time.Minute

// Authority is who names a shard's primary.
type Authority string

// The authorities of the replica, failover and cluster architectures.
const (
	ByOperator Authority = "operator"
	BySentinel Authority = "sentinel"
	ByCluster  Authority = "cluster"
)

// Bundle is all that the agents of one instance need to know.
type Bundle struct {
	Version int `json:"version"`
	// Generation rises with every change. Of two bundles an agent uses the higher.
	Generation int64 `json:"generation"`
	// Namespace tells an agent that its bundle was copied from another, and so lists the original's members.
	Namespace string    `json:"namespace,omitempty"`
	Instance  string    `json:"instance"`
	Authority Authority `json:"authority"`
	Keys      Keys      `json:"keys"`

	FailureTimeout time.Duration `json:"failureTimeout"`
	// LeaseTimeout is set while FailureTimeout changes. It is the shorter timeout that primaries count their leases by.
	LeaseTimeout time.Duration `json:"leaseTimeout,omitempty"`
	// BusyTimeout is how long a live server may be too busy to answer. Zero means DefaultBusyTimeout.
	BusyTimeout time.Duration `json:"busyTimeout,omitempty"`
	Fencing     bool          `json:"fencing,omitempty"`
	// Persistent is for a pod that does not itself say whether it has a volume. See ForPod.
	Persistent bool `json:"persistent,omitempty"`

	// TLS is nil for an instance without it.
	TLS *TLS `json:"tls,omitempty"`
	// Switching is true while servers may differ in their ports or in TLS, and so may not hear each other. A primary's agent
	// then answers for its server, as it does for a busy one.
	Switching bool `json:"switching,omitempty"`
	// Changes are those that the bundle was rendered from. Only the operator reads them.
	Changes staged.Changes `json:"changes,omitzero"`
	// Granted is what autoscaling had given. Only the operator reads it.
	Granted Grant `json:"granted,omitzero"`
	// Restore is nil unless the instance is being restored.
	Restore *Restore `json:"restore,omitempty"`
	// Source is nil unless the instance has a follower.
	Source *Source `json:"source,omitempty"`
	Access Access  `json:"access,omitempty"`

	Settings Settings  `json:"settings"`
	Accounts []Account `json:"accounts,omitempty"`
	Members  []Member  `json:"members,omitempty"`

	Sentinels []Member `json:"sentinels,omitempty"`
	// SharedSentinels names the ValkeySentinel that Sentinels belong to, if they are not the instance's own.
	SharedSentinels string `json:"sharedSentinels,omitempty"`
	// Groups are the shards that the Sentinels watch.
	Groups []Group `json:"groups,omitempty"`
	// SentinelClient is the account with which clients ask Sentinels for the primary.
	SentinelClient Account `json:"sentinelClient,omitzero"`
	// SharedAccounts are the names and passwords of the users of all instances that share these Sentinels.
	SharedAccounts []Account `json:"sharedAccounts,omitempty"`
}

// TLS is what servers present and trust, in PEM.
type TLS struct {
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
	CA          string `json:"ca"`
	// OtherCA is trusted too while the CA changes: the coming one, and then the past one until OtherUntil.
	OtherCA    string    `json:"otherCA,omitempty"`
	OtherUntil time.Time `json:"otherUntil,omitzero"`
	// PeerCAs are those of shared Sentinels, or of the instances that share them.
	PeerCAs           string `json:"peerCAs,omitempty"`
	RequireClientCert bool   `json:"requireClientCert,omitempty"`
	// Port is zero for ServerPort.
	Port           int  `json:"port,omitempty"`
	AllowPlaintext bool `json:"allowPlaintext,omitempty"`
}

// OwnCAs returns the CAs that the instance's own certificates may be from.
func (t *TLS) OwnCAs() string { return t.CA + t.OtherCA }

// Trusted returns every CA that the instance and its clients must trust.
func (t *TLS) Trusted() string { return t.OwnCAs() + t.PeerCAs }

// Grant is the size that autoscaling gave an instance At a time, in Unix milliseconds.
type Grant struct {
	At      int64 `json:"at"`
	Memory  int64 `json:"memory,omitempty"`
	Shards  int   `json:"shards,omitempty"`
	Storage int64 `json:"storage,omitempty"`
}

// Settings are the user's part of a server's configuration.
type Settings struct {
	Options map[string]string `json:"options,omitempty"`
	// Modules holds each module's path followed by its arguments.
	Modules [][]string `json:"modules,omitempty"`
	// ImageModules has a server load the modules that come with its image, if Modules is empty.
	ImageModules bool `json:"imageModules,omitempty"`
}

// Account is an ACL user.
type Account struct {
	Name string `json:"name"`
	// Hashes are the SHA-256 sums of the valid passwords.
	Hashes    []string `json:"hashes,omitempty"`
	Anonymous bool     `json:"anonymous,omitempty"`
	Rules     []string `json:"rules,omitempty"`
	// Owner is the UID of the ValkeyUser that declares the account, if one does.
	Owner string `json:"owner,omitempty"`
}

// Equal reports whether two accounts are the same in every way.
func (a Account) Equal(b Account) bool {
	return a.Name == b.Name && a.Owner == b.Owner && a.Anonymous == b.Anonymous &&
		slices.Equal(a.Hashes, b.Hashes) && slices.Equal(a.Rules, b.Rules)
}

// Member is one pod: a data member or a Sentinel.
type Member struct {
	Name  string `json:"name"`
	Shard int    `json:"shard,omitempty"`
	// IP is that of the member's own Service, which outlives the pod.
	IP string `json:"ip"`
	// Endpoint is where replicas and Sentinels reach the server.
	Endpoint Endpoint `json:"endpoint"`
	// Client is where a cluster sends its clients. Zero means the pod's IP.
	Client Endpoint `json:"client,omitzero"`
	// PlainPort is the one to tell plain clients of, where the endpoints above are for TLS and both kinds are served.
	PlainPort int    `json:"plainPort,omitempty"`
	Zone      string `json:"zone,omitempty"`
	// MaxMemory applies unless Settings has its own.
	MaxMemory int64 `json:"maxMemory,omitempty"`
	// Shrinking is true while the container's memory limit is about to fall to the one that MaxMemory is meant for.
	Shrinking bool `json:"shrinking,omitempty"`
	// DiskLimit is how much the pod may write to its node's disk before it is evicted, or 0.
	DiskLimit int64 `json:"diskLimit,omitempty"`
}

// Group is one shard as its Sentinels see it.
type Group struct {
	Name string `json:"name"`
	// Instance is the one that has the name now. It is empty in a bundle of the first release.
	Instance       string            `json:"instance,omitempty"`
	Keys           Keys              `json:"keys"`
	Members        []Member          `json:"members"`
	Quorum         int               `json:"quorum"`
	FailureTimeout time.Duration     `json:"failureTimeout"`
	Options        map[string]string `json:"options,omitempty"`
}

// Endpoint is a host and a port.
type Endpoint struct {
	Host string `json:"host"`
	Port int    `json:"port"`
}

func (e Endpoint) String() string { return net.JoinHostPort(e.Host, strconv.Itoa(e.Port)) }

// DecodeBundle parses a stored bundle.
func DecodeBundle(content []byte) (*Bundle, error) {
	var bundle Bundle
	if err := json.Unmarshal(content, &bundle); err != nil {
		return nil, err
	}
	return &bundle, nil
}

// ReadBundle parses the bundle in a file.
func ReadBundle(path string) (*Bundle, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	bundle, err := DecodeBundle(content)
	if err != nil {
		return nil, fmt.Errorf("reading the bundle %s: %w", path, err)
	}
	return bundle, nil
}

// BelongsElsewhere reports whether the bundle is known to be that of an instance in another namespace.
func (b *Bundle) BelongsElsewhere(namespace string) bool {
	return b.Namespace != "" && namespace != "" && b.Namespace != namespace
}

// WithoutAddresses returns a copy that lists no pod.
func (b *Bundle) WithoutAddresses() *Bundle {
	bare := *b
	bare.Members, bare.Sentinels, bare.Groups = nil, nil, nil
	return &bare
}

// Storage is where a pod keeps its data. It is empty for a pod that is older than this value.
type Storage string

// The kinds of storage, and the variable by which a pod tells its agent.
const (
	OnVolume        Storage = "volume"
	InMemory        Storage = "memory"
	StorageVariable         = "VALKEEPER_STORAGE"
)

// ForPod returns the bundle as one pod is to read it. While storage is added or removed, pods differ in whether they have a volume.
func (b *Bundle) ForPod(storage Storage) *Bundle {
	if storage == "" || b.Persistent == (storage == OnVolume) {
		return b
	}
	own := *b
	own.Persistent = storage == OnVolume
	return &own
}

// Member finds a data member or a Sentinel by name.
func (b *Bundle) Member(name string) (Member, bool) {
	return Find(slices.Concat(b.Members, b.Sentinels), name)
}

// Shard returns the data members of one shard.
func (b *Bundle) Shard(shard int) []Member {
	return slices.DeleteFunc(slices.Clone(b.Members), func(m Member) bool { return m.Shard != shard })
}

// Account finds an account by name.
func (b *Bundle) Account(name string) (Account, bool) {
	if i := slices.IndexFunc(b.Accounts, func(a Account) bool { return a.Name == name }); i >= 0 {
		return b.Accounts[i], true
	}
	return Account{}, false
}

// Find returns the member with the given name.
func Find(members []Member, name string) (Member, bool) {
	if i := slices.IndexFunc(members, func(m Member) bool { return m.Name == name }); i >= 0 {
		return members[i], true
	}
	return Member{}, false
}

// NameAt returns the name of the member at an endpoint, or "" if there is none.
func NameAt(members []Member, endpoint Endpoint) string {
	if i := slices.IndexFunc(members, func(m Member) bool { return m.Endpoint == endpoint }); i >= 0 {
		return members[i].Name
	}
	return ""
}
