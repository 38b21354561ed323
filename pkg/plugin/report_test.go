package plugin

import (
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestAReportHasTheFollowerAndNoSecretOfItsSource(t *testing.T) {
	const password, sentinelPassword, key = "open-sesame", "watch-word", "MIGHAgEAMBMGByqGSM49"
	bundle, err := json.Marshal(protocol.Bundle{Source: &protocol.Source{Upstream: &protocol.Upstream{
		Password: password, SentinelPassword: sentinelPassword,
		TLS: &protocol.UpstreamTLS{Key: "-----BEGIN PRIVATE KEY-----\n" + key + "\n-----END PRIVATE KEY-----\n"},
	}}})
	if err != nil {
		t.Fatal(err)
	}
	answers := instance(valkey(1, "source: {instanceName: old}", ready(1))).
		with("GET "+core+"/pods", list(`{metadata: {namespace: shop, name: cache-follower-x}, status: {containerStatuses: [{name: follower}]}}`)...).
		with("GET /apis/apps/v1/namespaces/shop/deployments", "{apiVersion: apps/v1, kind: DeploymentList, items: [{metadata: {name: cache-follower}}]}").
		with("GET "+core+"/pods/cache-follower-x/log", "tried "+password+" and "+sentinelPassword+" with "+key).
		with("GET "+core+"/secrets/cache-config", "data: {"+protocol.BundleFile+": "+base64.StdEncoding.EncodeToString(bundle)+"}")
	got := run(t.Context(), t, answers, "report cache --file -")
	unzipped, err := gzip.NewReader(strings.NewReader(got.stdout))
	if err != nil {
		t.Fatalf("%v: %s", err, got.stderr)
	}
	archive, err := io.ReadAll(unzipped)
	if err != nil {
		t.Fatal(err)
	}
	for part, want := range map[string]bool{
		"pods/cache-follower-x.yaml": true, "deployments/cache-follower.yaml": true, "tried REDACTED and REDACTED with REDACTED": true,
		password: false, sentinelPassword: false, key: false,
	} {
		if found := strings.Contains(string(archive), part); found != want {
			t.Errorf("the bundle has %q: %v", part, found)
		}
	}
}
