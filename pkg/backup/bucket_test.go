package backup

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
)

// bucketAt returns a bucket whose client takes a server on loopback for the host.
func bucketAt(t *testing.T, host string, admits func(*http.Request) bool) *bucket {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch {
		case !admits(r):
			w.WriteHeader(http.StatusForbidden)
		case r.URL.Query().Has("uploads"):
			_, _ = io.WriteString(w, "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
		case r.Method == http.MethodPost:
			_, _ = io.WriteString(w, "<CompleteMultipartUploadResult><Bucket>backups</Bucket></CompleteMultipartUploadResult>")
		}
	}))
	t.Cleanup(server.Close)
	transport := &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}}
	client, err := minio.New(host, &minio.Options{Region: "anywhere", Transport: transport})
	if err != nil {
		t.Fatal(err)
	}
	return &bucket{client: client, name: "backups"}
}

func TestUploadSuitsEachServiceAndCountsItsBytes(t *testing.T) {
	const partSize, size = 5 << 20, 6 << 20
	for host, admits := range map[string]func(*http.Request) bool{
		"storage.googleapis.com": func(r *http.Request) bool {
			return r.Header.Get("X-Amz-Trailer")+r.Header.Get("X-Amz-Checksum-Crc32c") == ""
		},
		"object-lock.test": func(r *http.Request) bool { return r.Method != http.MethodPut || r.Header.Get("Content-Md5") != "" },
	} {
		stream := struct{ io.Reader }{strings.NewReader(strings.Repeat("x", size))}
		if stored, err := bucketAt(t, host, admits).upload(t.Context(), "file", stream, partSize); err != nil || stored != size {
			t.Errorf("%s: %d bytes are stored, %v", host, stored, err)
		}
	}
}
