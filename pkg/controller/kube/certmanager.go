package kube

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// ErrNoCertManager is for a Kubernetes cluster that does not know the kind Certificate.
var ErrNoCertManager = errors.New("cert-manager is not installed")

// certificates has no cache, because the kind may not exist.
func (c *Cluster) certificates() *Kind {
	resource := schema.GroupVersionResource{Group: "cert-manager.io", Version: "v1", Resource: "certificates"}
	return &Kind{cluster: c, name: "Certificate", resource: resource, client: c.dynamic.Resource(resource)}
}

// ApplyCertificate applies a cert-manager Certificate, given as JSON.
func (c *Cluster) ApplyCertificate(ctx context.Context, content []byte, owner metav1.OwnerReference) error {
	var wanted unstructured.Unstructured
	if err := wanted.UnmarshalJSON(content); err != nil {
		return err
	}
	wanted.SetAnnotations(map[string]string{annotationApplied: spec.Digest(content)})
	kind := c.certificates()
	client := kind.client.Namespace(wanted.GetNamespace())
	existing, err := client.Get(ctx, wanted.GetName(), metav1.GetOptions{})
	exists := err == nil
	if exists {
		if err := kind.CheckOwner(existing, owner, wanted.GetLabels()[api.LabelInstance]); err != nil || kind.matches(existing, &wanted) {
			return err
		}
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	result, err := client.Apply(ctx, wanted.GetName(), &wanted, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	if apierrors.IsNotFound(err) {
		return ErrNoCertManager
	}
	if err == nil && exists {
		kind.tellOfDrift(existing, result, &wanted, owner)
	}
	return kind.sorted(wanted.GetName(), err)
}

// DeleteCertificate removes one of the owner's Certificates and, if asked, the Secret that cert-manager made for it.
func (c *Cluster) DeleteCertificate(ctx context.Context, namespace, name string, owner metav1.OwnerReference, withSecret bool) error {
	var writer Writer
	kind := c.certificates()
	certificate, err := kind.client.Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		if controller := metav1.GetControllerOf(certificate); controller == nil || controller.UID != owner.UID {
			return nil
		}
		err = writer.Delete(ctx, kind, namespace, name, certificate.GetUID(), nil)
	}
	if ignoreNotFound(err) != nil || !withSecret {
		return ignoreNotFound(err)
	}
	secret, exists, err := c.Secrets.Live(ctx, namespace, name)
	if err != nil || !exists || secret.Annotations["cert-manager.io/certificate-name"] != name {
		return err
	}
	return writer.Delete(ctx, c.Secrets.Kind, namespace, name, secret.UID, nil)
}
