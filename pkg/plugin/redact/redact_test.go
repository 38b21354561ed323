package redact

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// Each secret has "hush" in it, or is 424242.
const resource = `
metadata:
  name: cache
  labels: {team: shop}
  managedFields: [{manager: hush}]
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: '{"hush": 1}'
    example.com/webhook: hush-hook
    valkeeper.dev/accept-data-loss: "0"
spec:
  aclRules: "+@read >hush-rule ~app:* (#hush-hash)"
  config: {maxmemory: 1Gi, Maxmemory-Policy: allkeys-lru, save: 60 100, activedefrag: true, ldap.bind: hush-option, requirepas: 424242}
  modules: [{path: /lib/json.so, args: [KEY, hush-module, 424242]}]
  access: {annotations: {example.com/dns: hush-dns}}
  sentinel: {podTemplate: {spec: {containers: [{name: valkey, envs: [{name: TYPO, val: hush-typo}], env: {PIN: 424242}}]}}}
  podTemplate:
    metadata: {annotations: {vault: hush-vault}}
    spec:
      terminationGracePeriodSeconds: 90
      tolerations: [{key: dedicated, value: databases}]
      volumes: [{name: keys, csi: {volumeAttributes: {key: hush-csi}}}, {name: odd, secret: hush-string}]
      containers:
        - name: sidecar
          image: example.com/sidecar:1
          command: [sh, -c, "run --key=hush-flag"]
          env: [{name: TOKEN, value: hush-env}, {name: FROM, valueFrom: {secretKeyRef: {name: tokens, key: first}}}]
          livenessProbe: {httpGet: {path: "/?t=hush", httpHeaders: [{name: Authorization, value: hush-header}]}}
status:
  message: "it said hush-option, hush-module, hush-env, hush-flag and hush-rule about cache"
injected:
  spec: {containers: [{name: proxy, env: [{name: KEY, value: hush-injected}]}]}
  status:
    containerStatuses:
      - {name: proxy, state: {terminated: {message: hush-now}}, lastState: {terminated: {message: hush-before}}}
      - {name: valkey, state: {}, lastState: {terminated: {message: the server ended}}}
`

func TestAnObjectLosesItsSecretsAndKeepsTheRest(t *testing.T) {
	var object Object
	if err := yaml.Unmarshal([]byte(resource), &object); err != nil {
		t.Fatal(err)
	}
	r := New()
	r.Fields(object)
	encoded, err := yaml.Marshal(r.Strings(object))
	if got := string(encoded); err != nil || strings.Contains(got, "hush") || strings.Contains(got, "424242") {
		t.Errorf("a secret is left (%v):\n%s", err, got)
	}
	for _, kept := range []string{
		"team: shop", `accept-data-loss: "0"`, "+@read >REDACTED ~app:*", "maxmemory: 1Gi", "allkeys-lru", "save: 60 100", "activedefrag: true",
		"ldap.bind: REDACTED", "/lib/json.so", "Seconds: 90", "value: databases", "example.com/sidecar:1", "name: TOKEN", "key: first", "about cache",
		"the server ended",
	} {
		if !strings.Contains(string(encoded), kept) {
			t.Errorf("%q is gone from:\n%s", kept, encoded)
		}
	}
}

func TestTextLosesKnownSecretsInEveryForm(t *testing.T) {
	r := New("production")
	r.LearnSecret(map[string][]byte{
		"password": []byte("a \"b\"<c>/d\n"), "keys": []byte("first-key\nfirst-key-and-more"), "host": []byte("cache.shop.svc"),
		"short": []byte("abc"), "environment": []byte("production"),
	})
	for _, secret := range []string{
		`a "b"<c>/d`, `a \"b\"<c>/d`, `a \"b\"\u003cc\u003e/d`, "a+%22b%22%3Cc%3E%2Fd", "a%20%22b%22%3Cc%3E%2Fd", "YSAiYiI8Yz4vZAo", "first-key-and-more",
	} {
		if got := r.Text("(" + secret + ")"); got != "("+Mask+")" {
			t.Errorf("%s became %s", secret, got)
		}
	}
	if harmless := "abc in production at cache.shop.svc"; r.Text(harmless) != harmless {
		t.Errorf("%q became %q", harmless, r.Text(harmless))
	}
}

func TestTextLosesWhatLooksLikeASecret(t *testing.T) {
	digest := strings.Repeat("0f", 32)
	for text, want := range map[string]string{
		"a\n-----BEGIN EC PRIVATE KEY-----\nhush\n-----END EC PRIVATE KEY-----\nb":  "a\nREDACTED\nb",
		"cut -----BEGIN PRIVATE KEY-----\nhush":                                     "cut REDACTED",
		"dial rediss://app:hu@sh@cache:6379/0":                                      "dial rediss://REDACTED@cache:6379/0",
		"GET /b?X-Amz-Signature=hush&part=1":                                        "GET /b?X-Amz-Signature=REDACTED&part=1",
		`{"password":"hush","user":"app"}`:                                          `{"password":"REDACTED","user":"app"}`,
		"run --password hush now":                                                   "run --password REDACTED now",
		`>>> 'ldap.bind "hush"'`:                                                    ">>> 'ldap.bind REDACTED'",
		"refuses spec.config or spec.modules: 'ldap.bind hush hush': Bad directive": "refuses spec.config or spec.modules: 'ldap.bind REDACTED': Bad directive",
		"argv[0]: '\"SET\"'\nargv[2]: '\"hush\"'\n":                                 "argv[0]: '\"SET\"'\nargv[2]: REDACTED\n",
		"user app on #" + digest:                                                    "user app on #REDACTED",
		"valkey@sha256:" + digest:                                                   "",
		"waiting for Secret app-password: not found":                                "",
		`key "password" of Secret keys: too short`:                                  "",
	} {
		if want == "" {
			want = text
		}
		if got := New().Text(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}
