package kube

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
)

// The indexes of every cache. An object is found under namespace/name of what it refers to.
const (
	byInstance = "instance"
	bySecret   = "secret"
	byNode     = "node"
	bySource   = "source"
	// byUsername adds the username to the instance's key.
	byUsername = "username"
	// byRestore has one key, which is its own name.
	byRestore = "restore"
)

func indexers() cache.Indexers {
	return cache.Indexers{
		byInstance: instanceIndex, bySecret: secretIndex, byNode: nodeIndex, byRestore: restoreIndex, byUsername: usernameIndex,
		bySource: sourceIndex,
	}
}

// InstanceOf returns the instance that an object belongs to or refers to, and false if there is none. Shared
// Sentinels count as one.
func InstanceOf(object metav1.Object) (cache.ObjectName, bool) {
	name := object.GetLabels()[api.LabelInstance]
	switch object := object.(type) {
	case *api.ValkeyUser:
		name = object.Spec.InstanceName
	case *api.ValkeyBackup:
		name = object.Spec.InstanceName
	case *api.ValkeySentinel:
		name = names.Shared(object.Name)
	case *api.Valkey:
		if name = ""; object.Spec.Sentinel != nil && object.Spec.Sentinel.SharedName != "" {
			name = names.Shared(object.Spec.Sentinel.SharedName)
		}
	}
	return cache.NewObjectName(object.GetNamespace(), name), name != ""
}

func instanceIndex(item any) ([]string, error) {
	if object, ok := item.(metav1.Object); ok {
		if instance, ok := InstanceOf(object); ok {
			return []string{instance.String()}, nil
		}
	}
	return nil, nil
}

func secretIndex(item any) ([]string, error) {
	var keys []string
	if object, ok := item.(metav1.Object); ok {
		for _, secret := range secretsNamedBy(object) {
			keys = append(keys, cache.NewObjectName(object.GetNamespace(), secret).String())
		}
	}
	return keys, nil
}

// secretsNamedBy returns the Secrets that a resource takes something from and Valkeeper does not make.
func secretsNamedBy(object metav1.Object) []string {
	ofTLS := func(instance string, tls *api.TLS) []string {
		if tls == nil {
			return nil
		}
		return []string{cmp.Or(tls.SecretName, names.TLS(instance)), tls.CASecret}
	}
	switch object := object.(type) {
	case *api.ValkeyUser:
		return object.Spec.PasswordSecrets
	case *api.Valkey:
		return append(ofTLS(object.Name, object.Spec.TLS), secretsOfSource(object.Spec.Source)...)
	case *api.ValkeySentinel:
		return ofTLS(names.Shared(object.Name), object.Spec.TLS)
	}
	return nil
}

func secretsOfSource(source *api.Source) []string {
	if source == nil {
		return nil
	}
	tls, none := ptr.Deref(source.TLS, api.SourceTLS{}), api.SecretKey{}
	return []string{ptr.Deref(source.PasswordSecret, none).Name, ptr.Deref(source.SentinelPasswordSecret, none).Name, tls.CASecret, tls.SecretName}
}

func sourceIndex(item any) ([]string, error) {
	if valkey, ok := item.(*api.Valkey); ok && valkey.Spec.Source != nil {
		return []string{cache.NewObjectName(valkey.Namespace, valkey.Spec.Source.InstanceName).String()}, nil
	}
	return nil, nil
}

func usernameIndex(item any) ([]string, error) {
	if user, ok := item.(*api.ValkeyUser); ok {
		return []string{usernameKey(user)}, nil
	}
	return nil, nil
}

func usernameKey(user *api.ValkeyUser) string {
	return user.Namespace + "/" + user.Spec.InstanceName + "/" + user.Username()
}

func nodeIndex(item any) ([]string, error) {
	if pod, ok := item.(*corev1.Pod); ok {
		return []string{pod.Spec.NodeName}, nil
	}
	return nil, nil
}

func restoreIndex(item any) ([]string, error) {
	if valkey, ok := item.(*api.Valkey); ok && valkey.Spec.RestoreFrom != nil && !HasFinalizer(valkey) {
		return []string{byRestore}, nil
	}
	return nil, nil
}
