package backup

import (
	"os"
	"strings"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"valkeeper.dev/valkeeper/pkg/backup/task"
)

// chooseCredentials uses a Secret's keys, or else the identity that the pod's environment points to. It never falls back
// on the node's metadata service, whose identity is not the pod's.
func chooseCredentials(secret string) (*credentials.Credentials, error) {
	// A key that was saved with `echo` ends in a line break.
	key := func(name string) string { return strings.TrimSpace(os.Getenv(name)) }
	switch {
	case key(task.AccessKey) != "" && key(task.SecretKey) != "":
		return credentials.NewStaticV4(key(task.AccessKey), key(task.SecretKey), key(task.SessionToken)), nil
	case secret != "":
		return nil, permanentError("Secret %s must hold %s and %s", secret, task.AccessKey, task.SecretKey)
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		return credentials.NewIAM(os.Getenv("AWS_ENDPOINT_URL_STS")), nil
	case os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		return credentials.NewIAM(""), nil
	}
	return nil, permanentError("the Job has no credentials: set s3.credentialsSecret, or give podTemplate a serviceAccountName that has a workload identity")
}
