package valkey

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestTranslatePorts(t *testing.T) {
	bulk := func(text string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text) }
	for from, want := range map[string]string{
		"*2\r\n" + bulk("db.svc") + bulk("6380"):                 "*2\r\n" + bulk("db.svc") + bulk("6379"),
		"%1\r\n" + bulk("name") + bulk("db.svc:31000"):           "%1\r\n" + bulk("name") + bulk("db.svc:6379"),
		bulk("group 10.0.0.1 6380 10.0.0.2 6380"):                bulk("group 10.0.0.1 6379 10.0.0.2 6379"),
		bulk("db-6380.svc") + bulk("16380") + ":6380\r\n$-1\r\n": "",
	} {
		if want == "" {
			want = from
		}
		var got strings.Builder
		err := TranslatePorts(&got, strings.NewReader(from), func() map[int]int { return map[int]int{6380: 6379, 31000: 6379} })
		if !errors.Is(err, io.EOF) || got.String() != want {
			t.Errorf("%q becomes %q, with %v", from, got.String(), err)
		}
	}
}
