package toolchain

import (
	"errors"
	"testing"
)

func TestPickMirror(t *testing.T) {
	const (
		security = "http://mirror.test/debian-security/ bookworm-security main\n"
		vendor   = "http://vendor.test/apt/ bookworm main\n"
		archive  = "http://mirror.test/debian/ bookworm main\n"
	)
	for targets, want := range map[string]string{
		security + vendor + archive: "http://mirror.test/debian/",
		security + vendor:           "http://vendor.test/apt/",
	} {
		if got, err := pickMirror(targets); got != want || err != nil {
			t.Errorf("pickMirror(%q) = %q, %v; want %q", targets, got, err, want)
		}
	}
	if _, err := pickMirror("http://mirror.test/ubuntu/ noble main\n"); !errors.Is(err, ErrNoMirror) {
		t.Errorf("got %v, want ErrNoMirror", err)
	}
}
