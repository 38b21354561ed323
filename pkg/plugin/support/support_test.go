package support

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plugin/redact"
)

func newGatherer() *gatherer {
	return &gatherer{
		valkey: &api.Valkey{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "cache"}}, subjects: []string{"cache", "watchers"},
		Bundle: &Bundle{redactor: redact.New(), objects: map[string]redact.Object{}, texts: map[string]string{}},
	}
}

func TestOperatorsLogKeepsOtherInstancesOut(t *testing.T) {
	for line, want := range map[string]bool{
		`{"resource":"shop/cache"}`:                            true,
		`{"resource":"shop/` + names.Shared("watchers") + `"}`: true,
		`{"msg":"leading"}`:                                    true,
		`panic: out of range`:                                  true,
		`{"resource":"shop/queue"}`:                            false,
		`{"resource":"bank/cache"}`:                            false,
		`{"event":{"namespace":"bank"}}`:                       false,
	} {
		if got := newGatherer().concernsInstance(line); got != want {
			t.Errorf("%s is kept: %v", line, got)
		}
	}
}

func TestEverySecretThatTheInstanceUsesIsSearchedFor(t *testing.T) {
	named := func(name string) corev1.LocalObjectReference { return corev1.LocalObjectReference{Name: name} }
	g := newGatherer()
	g.valkey.Spec = api.ValkeySpec{TLS: &api.TLS{SecretName: "tls"}, Backup: &api.Backup{S3: api.S3{CredentialsSecret: "bucket"}}}
	g.valkey.Spec.Source = &api.Source{
		PasswordSecret: &api.SecretKey{Name: "source"}, SentinelPasswordSecret: &api.SecretKey{Name: "sentinels"}, TLS: &api.SourceTLS{SecretName: "client"},
	}
	g.users = []api.ValkeyUser{{ObjectMeta: metav1.ObjectMeta{Name: "app"}, Spec: api.ValkeyUserSpec{PasswordSecrets: []string{"password"}}}}
	g.backups = []api.ValkeyBackup{{Spec: api.ValkeyBackupSpec{S3: &api.S3{CredentialsSecret: "other-bucket"}}}, {Spec: api.ValkeyBackupSpec{S3: &api.S3{}}}}
	g.pods = []corev1.Pod{{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{{EnvFrom: []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: named("env-from")}}}}},
		Containers: []corev1.Container{{Env: []corev1.EnvVar{
			{ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: named("env")}}},
		}}},
		Volumes: []corev1.Volume{
			{VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "tls"}}},
			{VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
				Sources: []corev1.VolumeProjection{{Secret: &corev1.SecretProjection{LocalObjectReference: named("projected")}}},
			}}},
		},
	}}}
	want := []string{
		names.Internal("cache"), names.Config("cache"), names.Connection("cache"), names.UserBinding("app"),
		"tls", "bucket", "other-bucket", "password", "env-from", "env", "projected", "source", "sentinels", "client",
	}
	slices.Sort(want)
	if got := g.secretNames(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEveryFileOfTheArchiveIsRedacted(t *testing.T) {
	const secret = "hunter2-hunter2"
	g := newGatherer()
	g.redactor.LearnSecret(map[string][]byte{"password": []byte(secret)})
	g.addText("server.log", "it said "+secret)
	addObject(g.Bundle, "report", map[string]string{"problem": "it said " + secret})
	g.missing("events", errors.New("it said "+secret))

	var out bytes.Buffer
	files, err := g.Write(&out, "bundle")
	if err != nil || files != 3 {
		t.Fatalf("%d files were written: %v", files, err)
	}
	unzipped, err := gzip.NewReader(&out)
	if err != nil {
		t.Fatal(err)
	}
	archive := tar.NewReader(unzipped)
	for range files {
		header, err := archive.Next()
		if err != nil {
			t.Fatal(err)
		}
		text, err := io.ReadAll(archive)
		if err != nil || !strings.Contains(string(text), "it said "+redact.Mask) {
			t.Errorf("%s holds %q (%v)", header.Name, text, err)
		}
	}
}
