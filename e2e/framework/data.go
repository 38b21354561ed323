package framework

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"testing"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// WriteSample writes keys of every type and a library of functions, and returns the digest of the whole keyspace.
func (in *Instance) WriteSample(t testing.TB, sample wire.Sample) wire.Digest {
	t.Helper()
	in.AwaitWhole(t)
	sample.Target = in.Service(t, in.DefaultLogin(t))
	Require(t, in.NS.Client(t).Order(wire.PathSample, sample))
	return in.Digest(t)
}

// Digest summarizes every key and function library, for comparison with another instance.
func (in *Instance) Digest(t testing.TB) wire.Digest {
	t.Helper()
	return Must(Call[wire.Digest](in.NS.Client(t), wire.PathDigest, in.Service(t, in.DefaultLogin(t))))(t)
}

// ExpectDigest waits until the instance is whole, and then compares its data once, without retrying.
func (in *Instance) ExpectDigest(t testing.TB, want wire.Digest) {
	t.Helper()
	if len(want) == 0 {
		t.Fatal("an empty digest proves nothing")
	}
	in.AwaitWhole(t)
	request := wire.DigestRequest{Target: in.Service(t, in.DefaultLogin(t)), NoStreamCounters: want.LacksStreamCounters()}
	Require(t, SameDigest(Must(Call[wire.Digest](in.NS.Client(t), wire.PathDigest, request))(t), want))
}

// SameDigest names each key and library that differs.
func SameDigest(got, want wire.Digest) error {
	both := maps.Clone(want)
	maps.Copy(both, got)
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(both)) {
		errs = append(errs, Equal(name, strconv.Quote(got[name]), strconv.Quote(want[name])))
	}
	return errors.Join(errs...)
}

// Bulk is data that stays large in a bucket, at about half its size.
type Bulk struct{ Dataset }

// WriteBulk writes about that many megabytes in keys with the prefix.
func (in *Instance) WriteBulk(t testing.TB, prefix string, megabytes int) Bulk {
	t.Helper()
	b := in.NS.writeBulk(t, in.Service(t, in.DefaultLogin(t)), prefix, megabytes)
	b.Instance = in
	return b
}

// WriteBulk is Instance.WriteBulk.
func (f *Foreign) WriteBulk(t testing.TB, prefix string, megabytes int) Bulk {
	t.Helper()
	return f.NS.writeBulk(t, f.Target(), prefix, megabytes)
}

func (ns *Namespace) writeBulk(t testing.TB, target wire.Target, prefix string, megabytes int) Bulk {
	t.Helper()
	b := Bulk{Dataset{Prefix: prefix, Count: 1000 * megabytes, Size: 1000}}
	Require(t, ns.Client(t).Order(wire.PathSeed, b.keysAt(target)))
	return b
}

func (b Bulk) keysAt(target wire.Target) wire.Keys {
	return wire.Keys{Target: target, Prefix: b.Prefix, Count: b.Count, Size: b.Size, Noisy: true}
}

// KeysIn describes the same keys in another instance.
func (b Bulk) KeysIn(t testing.TB, in *Instance) wire.Keys {
	t.Helper()
	return b.keysAt(in.Service(t, in.DefaultLogin(t)))
}

// ExpectIn fails the test unless the instance holds all the keys.
func (b Bulk) ExpectIn(t testing.TB, in *Instance) {
	t.Helper()
	in.AwaitWhole(t)
	Require(t, Equal("the number of keys that "+in.Name+" lacks", Must(Call[int](in.NS.Client(t), wire.PathMissing, b.KeysIn(t, in)))(t), 0))
}

// Dataset is a set of known keys in an instance.
type Dataset struct {
	Instance    *Instance
	Prefix      string
	Count, Size int
}

// Seed writes a small dataset whose keys are named after the instance.
func (in *Instance) Seed(t testing.TB) Dataset {
	t.Helper()
	return Dataset{Instance: in, Prefix: in.Name + ":", Count: 2000, Size: 100}.Write(t)
}

// Keys describes the keys to a client.
func (d Dataset) Keys(t testing.TB) wire.Keys {
	t.Helper()
	return wire.Keys{Target: d.Instance.Service(t, d.Instance.DefaultLogin(t)), Prefix: d.Prefix, Count: d.Count, Size: d.Size}
}

// Write waits until the instance is whole, and writes the keys.
func (d Dataset) Write(t testing.TB) Dataset {
	t.Helper()
	d.Instance.AwaitWhole(t)
	Require(t, d.Instance.NS.Client(t).Order(wire.PathSeed, d.Keys(t)))
	return d
}

// Missing counts the keys that are gone. It retries until a server answers, but never waits for a key to appear.
func (d Dataset) Missing(t testing.TB) (count int) {
	t.Helper()
	Eventually(t, d.Instance.Name+" to be readable", func() (err error) {
		count, err = Call[int](d.Instance.NS.Client(t), wire.PathMissing, d.Keys(t))
		return err
	})
	return count
}

// Verify fails the test if any key is missing.
func (d Dataset) Verify(t testing.TB) {
	t.Helper()
	if missing := d.Missing(t); missing > 0 {
		t.Fatalf("%s has lost %d of %d keys", d.Instance.Name, missing, d.Count)
	}
}
