package instance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/state"
)

const stateKey = "state.json"

// store keeps the state in a ConfigMap, and the credentials and the bundle in two Secrets.
type store struct {
	*client
	// These are the objects as they were loaded or last saved. One that does not exist is blank.
	stateMap         *corev1.ConfigMap
	internal, config *corev1.Secret
	retainedRefusal  *refusal
}

func (s *store) Load(ctx context.Context) (reconcile.Stored, error) {
	var errs [3]error
	s.stateMap, errs[0] = readOwned(ctx, s.client, s.cluster.ConfigMaps, names.State(s.key.Name))
	s.internal, errs[1] = readOwned(ctx, s.client, s.cluster.Secrets, names.Internal(s.key.Name))
	s.config, errs[2] = readOwned(ctx, s.client, s.cluster.Secrets, names.Config(s.key.Name))
	if err := errors.Join(errs[:]...); err != nil {
		return reconcile.Stored{}, err
	}
	stored, err := s.decode()
	if err == nil && len(stored.Internal.Credentials.Keys)+len(stored.Config.Credentials.Keys) == 0 {
		stored.Retained, err = s.readRetained(ctx)
	}
	return stored, err
}

// decode counts an object as drifted unless saving what was read from it would leave it as it is.
func (s *store) decode() (stored reconcile.Stored, err error) {
	var encoded string
	stored.State, err = state.Decode(s.stateMap.Data[stateKey])
	if stored.State != nil {
		encoded, _ = stored.State.Encode()
		s.common.Store(new(render.CommonOf(stored.State.Accepted)))
	}
	record := func(meta *metav1.ObjectMeta, sameData bool) reconcile.Record {
		exists := meta.ResourceVersion != ""
		return reconcile.Record{Version: kube.Version(meta), Drifted: exists && (!sameData || !s.isOwned(meta))}
	}
	internal := reconcile.InternalSecret{Credentials: credentialsIn(s.internal), Checkpoint: state.DecodeCheckpoint(s.internal.Data[state.CheckpointKey])}
	data, _ := internalData(internal.Credentials, internal.Checkpoint) // With an error the data differs.
	internal.Record = record(&s.internal.ObjectMeta, maps.EqualFunc(data, s.internal.Data, bytes.Equal))

	config := reconcile.ConfigSecret{Credentials: credentialsIn(s.config)}
	config.Bundle, _ = protocol.DecodeBundle(s.config.Data[protocol.BundleFile]) // What is no bundle reads as none.
	config.Unowned = s.config.ResourceVersion != "" && !metav1.IsControlledBy(s.config, s.subject.object())
	data, _ = configData(config.Credentials, config.Bundle)
	config.Record = record(&s.config.ObjectMeta, maps.EqualFunc(data, s.config.Data, bytes.Equal))
	stored.Internal, stored.Config = internal, config

	stored.StateRecord = record(&s.stateMap.ObjectMeta, maps.Equal(map[string]string{stateKey: encoded}, s.stateMap.Data))

	if len(internal.Credentials.Keys)+len(config.Credentials.Keys) == 0 {
		connection, exists := s.cluster.Secrets.Get(s.key.Namespace, names.Connection(s.key.Name))
		if exists && metav1.IsControlledBy(connection, s.subject.object()) {
			stored.DefaultPassword, stored.SentinelPassword = string(connection.Data[render.PasswordKey]), string(connection.Data["sentinelPassword"])
		}
	}
	return stored, err
}

func credentialsIn(secret *corev1.Secret) state.Credentials {
	if credentials, complete := state.DecodeCredentials(secret.Data); complete {
		return credentials
	}
	return state.Credentials{}
}

func internalData(credentials state.Credentials, checkpoint state.Checkpoint) (data map[string][]byte, err error) {
	data = credentials.Encode()
	data[state.CheckpointKey], err = json.Marshal(checkpoint)
	return data, err
}

func configData(credentials state.Credentials, bundle *protocol.Bundle) (data map[string][]byte, err error) {
	data = credentials.Encode()
	data[protocol.BundleFile], err = json.Marshal(bundle)
	return data, err
}

func resourceVersion(version uint64) string {
	if version == 0 {
		return ""
	}
	return strconv.FormatUint(version, 10)
}

func (s *store) SaveState(ctx context.Context, next state.State, replaces uint64) (uint64, error) {
	encoded, err := next.Encode()
	if err != nil {
		return 0, err
	}
	if err := s.mayAdopt(ctx, s.stateMap); err != nil {
		return 0, err
	}
	accepted, latest := render.CommonOf(next.Accepted), render.CommonOf(s.subject.spec())
	version, err := s.writeState(ctx, encoded, replaces, accepted)
	// A policy may demand labels that only the latest spec has, and that cannot be accepted until a repair has been stored.
	if kube.IsRefused(err) && !reflect.DeepEqual(accepted, latest) && len(s.subject.spec().ValidateCommon()) == 0 {
		return s.writeState(ctx, encoded, replaces, latest)
	}
	return version, err
}

func (s *store) writeState(ctx context.Context, encoded string, replaces uint64, common render.Common) (uint64, error) {
	wanted := s.stateMap.DeepCopy()
	before := s.common.Swap(&common)
	s.own(&wanted.ObjectMeta, names.State(s.key.Name))
	wanted.ResourceVersion, wanted.Data = resourceVersion(replaces), map[string]string{stateKey: encoded}
	if err := s.writer.Save(ctx, s.cluster.ConfigMaps.Kind, wanted); err != nil {
		s.common.Store(before)
		return 0, err
	}
	s.stateMap = wanted
	return kube.Version(wanted), nil
}

func (s *store) SaveInternal(ctx context.Context, credentials state.Credentials, checkpoint state.Checkpoint, replaces uint64) (uint64, error) {
	data, err := internalData(credentials, checkpoint)
	if err != nil {
		return 0, err
	}
	return s.replace(ctx, &s.internal, names.Internal(s.key.Name), data, replaces)
}

func (s *store) SaveConfig(ctx context.Context, credentials state.Credentials, bundle *protocol.Bundle, replaces uint64) (uint64, error) {
	data, err := configData(credentials, bundle)
	if err != nil {
		return 0, err
	}
	if size := len(data[protocol.BundleFile]); size > corev1.MaxSecretSize {
		return 0, &kube.RefusedError{Kind: "Secret", Name: names.Config(s.key.Name), Err: fmt.Errorf(
			"the accounts, options and members would take %d KiB of at most 1 MiB: delete users, or take the last change back", size>>10)}
	}
	return s.replace(ctx, &s.config, names.Config(s.key.Name), data, replaces)
}

func (s *store) replace(ctx context.Context, secret **corev1.Secret, name string, data map[string][]byte, replaces uint64) (uint64, error) {
	existing := **secret
	existing.ResourceVersion = resourceVersion(replaces)
	saved, err := s.saveSecret(ctx, &existing, name, data)
	if err != nil {
		return 0, err
	}
	*secret = saved
	return kube.Version(saved), nil
}

func (s *store) LiveStateVersion(ctx context.Context) (uint64, error) {
	live, _, err := s.cluster.ConfigMaps.Live(ctx, s.key.Namespace, names.State(s.key.Name))
	return kube.Version(live), err
}
