package state

import (
	"errors"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Every later release must read the fixture as it stands.
func TestFormat1IsReadAndSurvivesARoundTrip(t *testing.T) {
	content, err := os.ReadFile("testdata/format-1.json")
	if err != nil {
		t.Fatal(err)
	}
	text := string(content)
	for range 2 {
		s, err := Decode(text)
		if err != nil || s == nil {
			t.Fatalf("%s reads as %v, %v", text, s, err)
		}
		a := s.Accepted
		if !s.Formed || !s.Rebalance || s.DefaultImage != "valkey:9" || s.ProvenSentinel.Image != "valkey:9" ||
			!reflect.DeepEqual(s.Shards, []Shard{{Members: 3, Primary: "cache-0-1", Term: 1893499200001, Announced: 1893499200000}}) ||
			a.SentinelCount() != 3 || a.ShardSize() != 3 || !a.Persistent() || a.Timeout() != 5*time.Second || a.Option("hz") != "20" ||
			s.ProvenServer.Stamp() != a.ServerShape().Stamp() {
			t.Fatalf("%s reads as %+v", text, s)
		}
		if text, err = s.Encode(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDecodeOfWhatIsNoState(t *testing.T) {
	for text, newer := range map[string]bool{
		``: false, `{`: false, `{}`: false, `{"format":1}`: false, `{"format":1,"shards":"x"}`: false,
		`{"format":2}`: true, `{"shards":"x","format":2}`: true,
	} {
		s, err := Decode(text)
		if _, isNewer := errors.AsType[*NewerFormatError](err); s != nil || isNewer != newer || err != nil && !newer {
			t.Errorf("%s reads as %+v, %v", text, s, err)
		}
	}
}

func TestRotation(t *testing.T) {
	c, ok := DecodeCredentials(map[string][]byte{"keys": []byte("old"), "default-password": []byte("a"), "sentinel-password": []byte("b")})
	if !ok || !reflect.DeepEqual(c.Rotate("", "new"), c) {
		t.Fatalf("%+v is incomplete, or rotates unasked", c)
	}
	for i, want := range []protocol.Keys{{"old", "new"}, {"new", "old"}, {"new"}, {"new"}} {
		fresh := protocol.Key("unused")
		if i == 0 {
			fresh = "new"
		}
		if c, ok = DecodeCredentials(c.Rotate("once", fresh).Encode()); !ok || !slices.Equal(c.Keys, want) || c.DefaultPassword != "a" || c.SentinelPassword != "b" {
			t.Fatalf("step %d gives %+v, want the keys %q", i, c, want)
		}
	}
	for _, key := range []string{"keys", "default-password", "sentinel-password"} {
		data := c.Encode()
		delete(data, key)
		if _, ok := DecodeCredentials(data); ok {
			t.Errorf("credentials without %s are complete", key)
		}
	}
}

func TestKeysThatWerePutBackGiveWayToThoseInUse(t *testing.T) {
	c := Credentials{Keys: protocol.Keys{"old", "new"}, Staged: true}
	if got := c.InUseBy(protocol.Keys{"old"}); !reflect.DeepEqual(got, c) {
		t.Errorf("a rotation under way becomes %+v", got)
	}
	if got := c.InUseBy(protocol.Keys{"newer"}); !slices.Equal(got.Keys, protocol.Keys{"newer"}) || got.Staged {
		t.Errorf("the credentials are %+v", got)
	}
}
