package state

import (
	"k8s.io/apimachinery/pkg/runtime"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Restore is a restore that is under way. It is replaced, never changed, so copies of a State may share it.
type Restore struct {
	From        api.Location          `json:"from"`
	PodTemplate *runtime.RawExtension `json:"podTemplate,omitempty"`
	// Paths are files below From, which then has no path of its own. The pointer keeps Restore comparable.
	Paths *[]string `json:"paths,omitempty"`
	// Converted is true if the Job rewrites the files, and so may have to tell of something that it left out.
	Converted bool `json:"converted,omitempty"`
	// Shards is the number that the backup has, or that converted files are spread over.
	Shards int `json:"shards"`
	// Asked is the digest of the spec that the backup was found fit for.
	Asked   string `json:"asked"`
	Attempt int64  `json:"attempt"`
	// Restarts counts the attempts before this one that broke off.
	Restarts int `json:"restarts,omitempty"`
	// Loaded is true once every shard has been. From then on the members may meet and move slots.
	Loaded bool `json:"loaded,omitempty"`
}
