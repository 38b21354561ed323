package backup

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"valkeeper.dev/valkeeper/pkg/backup/task"
)

func withoutCredentials(t *testing.T) {
	t.Helper()
	for _, name := range []string{task.AccessKey, task.SecretKey, "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI"} {
		t.Setenv(name, "")
	}
}

func TestMissingCredentialsAreFinal(t *testing.T) {
	withoutCredentials(t)
	t.Setenv(task.AccessKey, "half")
	for _, secret := range []string{"", "keys"} {
		if _, err := chooseCredentials(secret); !isPermanent(err) {
			t.Errorf("with the Secret %q: %v", secret, err)
		}
	}
}

func TestWorkloadIdentityIsExchanged(t *testing.T) {
	withoutCredentials(t)
	exchange := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult><Credentials>
			<AccessKeyId>for-%s</AccessKeyId><SecretAccessKey>secret</SecretAccessKey><Expiration>2100-01-01T00:00:00Z</Expiration>
			</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, r.FormValue("WebIdentityToken"))
	}))
	defer exchange.Close()
	token := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(token, []byte("pod"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", token)
	t.Setenv("AWS_ENDPOINT_URL_STS", exchange.URL)

	identity, err := chooseCredentials("")
	if err != nil {
		t.Fatal(err)
	}
	if value, err := identity.GetWithContext(nil); err != nil || value.AccessKeyID != "for-pod" {
		t.Errorf("got the key %q, %v", value.AccessKeyID, err)
	}
}
