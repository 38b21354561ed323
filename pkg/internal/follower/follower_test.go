package follower

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// In these writes, %x is one of a few keys of the kind x, and # a small number. A source that lacks one refuses it.
var writes = strings.Split(`INCR %n
INCRBYFLOAT %f 0.25
APPEND %s #
SET %s # EX 100000
SET %s # KEEPTTL GET
SET %s other IFEQ #
SETRANGE %s # x
GETDEL %s
GETEX %s PERSIST
DELEX %s IFNE #
MSET %s # %s # %s #
MSETNX %s # %s #
MSETEX 2 %s # %s # EX 100000
DEL %s %l %e
UNLINK %z %h
EXPIRE %l 100000
PERSIST %l
RENAME %l %l
RENAMENX %s %s
COPY %z %z REPLACE
BITOP XOR %s %s %s
BITFIELD %s INCRBY u8 # 3
RPUSH %l # #
LPUSH %l #
LPOP %l
RPOPLPUSH %l %l
LMOVE %l %l LEFT RIGHT
LMOVE %l %l RIGHT RIGHT
LMPOP 2 %l %l LEFT COUNT 2
SORT %l LIMIT 0 5 STORE %l
SADD %e # # #
SPOP %e 2
SMOVE %e %e #
SUNIONSTORE %e %e %e
SDIFFSTORE %e %e %e
ZADD %z # # # #
ZINCRBY %z 1.5 #
ZPOPMIN %z
ZMPOP 2 %z %z MAX
ZUNIONSTORE %z 2 %z %z AGGREGATE MAX
ZRANGESTORE %z %z 0 3
HINCRBY %h # 1
HINCRBYFLOAT %h # 0.5
HDEL %h #
HGETDEL %h FIELDS 1 #
PFADD %p # #
XADD %x MAXLEN ~ 20 * n #
XTRIM %x MAXLEN 10
XGROUP CREATE %x group 0 MKSTREAM
XREADGROUP GROUP group reader COUNT 2 STREAMS %x >
XAUTOCLAIM %x group other 0 0 COUNT 1
EVAL redis.call('INCR',KEYS[1]);return(redis.call('RPUSH',KEYS[2],1)) 2 %n %l
PUBLISH news #`, "\n")

var blank = regexp.MustCompile(`%.|#`)

func writeAtRandom(source *server, random *rand.Rand, count int) {
	for range count {
		line := blank.ReplaceAllStringFunc(writes[random.IntN(len(writes))], func(what string) string {
			return strings.Trim(what, "%#") + strconv.Itoa(random.IntN(9))
		})
		source.try(strings.Fields(line)...)
	}
}

func TestEveryWriteArrivesOnce(t *testing.T) {
	for i, program := range slices.Concat(programs(t, "REDIS_SERVERS"), programs(t, "VALKEY_SERVER")) {
		for _, shards := range []int{1, 3} {
			t.Run(fmt.Sprintf("source %d into %d shards", i, shards), func(t *testing.T) {
				t.Parallel()
				random, source := rand.New(rand.NewPCG(uint64(i), uint64(shards))), start(t, program)
				r := newRig(t, shards, source)
				writeAtRandom(source, random, 500)
				r.restart()
				r.awaitLinked()
				for range 30 {
					writeAtRandom(source, random, 300)
					switch random.IntN(4) {
					case 0:
						r.restart()
					case 1:
						source.do("CLIENT", "KILL", "TYPE", "replica")
					case 2:
						r.members[random.IntN(shards)].do("CLIENT", "KILL", "USER", protocol.FollowerAccount)
					}
					time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond) // The next fault finds the follower anywhere.
				}
				r.cutOver()
				r.expect(digest(source))
				if err := source.says("sync_full:1\r", "INFO", "stats"); err != nil {
					t.Error(err)
				}
			})
		}
	}
}

func TestAGapIsMendedByAFullCopy(t *testing.T) {
	t.Parallel()
	source := start(t, programs(t, "VALKEY_SERVER")[0])
	source.do("MSET", "kept", "1", "dropped", "1")
	r := newRig(t, 1, source)
	r.restart()
	r.awaitLinked()
	r.stop()
	source.do("CONFIG", "SET", "repl-backlog-size", "16kb")
	source.do("DEL", "dropped")
	for range 100 {
		source.do("SET", "large", strings.Repeat("x", 10000))
	}
	r.restart()
	r.cutOver()
	r.expect(digest(source))
	if err := source.says("sync_full:2\r", "INFO", "stats"); err != nil {
		t.Error(err)
	}
}

func TestAnotherServerReplacesTheCopyOnlyOnAWord(t *testing.T) {
	t.Parallel()
	program := programs(t, "VALKEY_SERVER")[0]
	source, stranger := start(t, program), start(t, program)
	source.do("SET", "precious", "1")
	r := newRig(t, 1, source)
	r.restart()
	r.awaitLinked()

	r.order(func(s *protocol.Source) { s.Upstream = &protocol.Upstream{Addresses: []string{stranger.address}} })
	r.awaitProblem(protocol.SourceIsStranger, "is empty")
	stranger.do("MSET", "more", "1", "keys", "2")
	r.order(func(s *protocol.Source) { s.Confirmed, s.Cutover = "copy-00000000", protocol.CutoverSafe })
	token := r.awaitProblem(protocol.SourceIsStranger, "been replaced").Token
	r.expect(digest(source))

	r.order(func(s *protocol.Source) { s.Confirmed = token })
	r.cutOver()
	r.expect(digest(stranger))
}

func TestOwnDataIsNeverReplaced(t *testing.T) {
	t.Parallel()
	source := start(t, programs(t, "VALKEY_SERVER")[0])
	source.do("SET", "theirs", "1")
	r := newRig(t, 1, source)
	r.members[0].do("SET", "ours", "1")
	own := digest(r.members...)
	r.order(func(s *protocol.Source) { s.Yielded = 1 })
	r.restart()
	r.await("the finding", func(report protocol.FollowerReport) bool { return report.Holding == protocol.HoldsOwnData })
	r.expect(own)

	r.order(func(s *protocol.Source) { s.MayReplace = true })
	r.awaitLinked()
	r.expect(digest(source))
}

func TestCountsThatDifferLeaveTheSourceServing(t *testing.T) {
	t.Parallel()
	source := start(t, programs(t, "VALKEY_SERVER")[0])
	source.do("SET", "key", "1")
	r := newRig(t, 1, source)
	r.restart()
	r.awaitLinked()
	r.members[0].do("SET", "smuggled", "1")
	r.order(func(s *protocol.Source) { s.Cutover = protocol.CutoverSafe })
	r.await("the refusal", func(report protocol.FollowerReport) bool {
		return strings.Contains(report.Waiting, "1 keys in the source and 2 here")
	})
	eventually(t, "the hold to end", func() error { return source.says("paused_actions:none", "INFO", "clients") })

	token := r.awaitProblem(protocol.CountsDiffer, "database 0").Token
	r.order(func(s *protocol.Source) { s.Confirmed = token })
	r.cutOver()
	r.expect(digest(source))
}

func TestKeysExpireOnlyWhenTheSourceSaysSo(t *testing.T) {
	t.Parallel()
	source := start(t, programs(t, "REDIS_SERVERS")[0])
	source.do("SET", "key", "1")
	r := newRig(t, 1, source)
	r.restart()
	r.awaitLinked()
	r.stop()
	source.do("SET", "session", "1", "PX", "500")
	source.do("INCR", "session")
	source.do("PERSIST", "session")
	time.Sleep(600 * time.Millisecond) // The follower is to meet an expiry that has passed.
	r.restart()
	r.cutOver()
	r.expect(digest(source))
}

// Servers end such an element in different ways, and abort on reading past one that another has ended.
func TestElementsOfADisputedSizeCanBeRead(t *testing.T) {
	t.Parallel()
	source := start(t, programs(t, "VALKEY_8_SERVER")[0])
	source.do("XADD", "loaded", "1-1", "field", strings.Repeat("x", 16378))
	source.do("XADD", "loaded", "2-1", "field", "next")
	r := newRig(t, 1, source)
	r.restart()
	r.awaitLinked()
	payload, _ := source.do("DUMP", "loaded").ToString()
	source.do("RESTORE", "streamed", "0", payload)
	r.cutOver()
	r.expect(digest(source))
}

func TestASilentSourceIsNoticed(t *testing.T) {
	t.Parallel()
	source := start(t, programs(t, "VALKEY_SERVER")[0])
	r := newRig(t, 1, source)
	r.restart()
	r.awaitLinked()
	if err := source.process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	report := r.await("the silence", func(report protocol.FollowerReport) bool { return !report.Linked })
	if !strings.Contains(report.Waiting, source.address) || strings.Contains(report.Waiting, "the link") {
		t.Errorf("it has waited for the link to break, or names no server: %q", report.Waiting)
	}
}

func TestAStandbyIsNoSource(t *testing.T) {
	t.Parallel()
	origin := start(t, programs(t, "VALKEY_SERVER")[0])
	origin.do("SET", "theirs", "1")
	first := newRig(t, 1, origin)
	first.members[0].do("SET", "ours", "1")
	own, second := digest(first.members...), newRig(t, 1, first.members[0])
	second.restart()
	second.awaitLinked()

	first.order(func(s *protocol.Source) { s.Yielded, s.MayReplace = 1, true })
	first.restart()
	token := second.awaitProblem(protocol.CannotHold, "a standby itself").Token
	second.expect(own)

	first.awaitLinked()
	second.order(func(s *protocol.Source) { s.Confirmed = token })
	second.await("the snapshot to be refused", func(report protocol.FollowerReport) bool {
		return strings.Contains(report.Problem.Message, "a standby itself") && report.Problem.Token == ""
	})
	second.expect(own)
}

// Accounts do not replicate, so one that was made with ACL SETUSER is often on the primary alone.
func TestAReplicaThatCannotBeHeldIsNamed(t *testing.T) {
	t.Parallel()
	program := programs(t, "REDIS_SERVERS")[0]
	source := start(t, program, "user mover on >secret ~* &* +@all")
	replica := start(t, program, "replicaof 127.0.0.1 "+source.port)
	eventually(t, "the replica", func() error { return source.says("state=online", "INFO", "replication") })
	r := newRig(t, 1, source)
	r.order(func(s *protocol.Source) {
		s.Upstream = &protocol.Upstream{Addresses: []string{source.address}, Username: "mover", Password: "secret"}
	})
	r.restart()
	r.cutOver()
	if got := r.board.Report(r.Bundle()).Outcome.Unheld; got != replica.address {
		t.Errorf("it names %q, want %s", got, replica.address)
	}
}

func TestAnInstanceThatFailsInACutoverLeavesTheSourceServing(t *testing.T) {
	t.Parallel()
	program := programs(t, "VALKEY_SERVER")[0]
	source := start(t, program)
	replica := start(t, program, "replicaof 127.0.0.1 "+source.port)
	eventually(t, "the replica", func() error { return source.says("state=online", "INFO", "replication") })
	r := newRig(t, 1, source)
	// The relay stops the instance just when the hold for good is on its way.
	r.order(func(s *protocol.Source) {
		s.Upstream = &protocol.Upstream{Addresses: []string{relay(t, source.address, func(sent []byte) {
			if strings.Contains(string(sent), strconv.FormatInt(valkey.SupersededHold.Milliseconds(), 10)) {
				_ = r.members[0].process.Signal(syscall.SIGSTOP)
			}
		})}}
	})
	r.restart()
	r.awaitLinked()
	r.order(func(s *protocol.Source) { s.Cutover = protocol.CutoverSafe })
	eventually(t, "the hold", func() error { return source.says("paused_timeout_milliseconds:345", "INFO", "clients") })
	for _, server := range []*server{source, replica} {
		eventually(t, "the hold to end", func() error { return server.says("paused_actions:none", "INFO", "clients") })
	}
}

func TestAPresumedSuccessorWithFewKeysNeedsAWord(t *testing.T) {
	t.Parallel()
	source := start(t, programs(t, "VALKEY_SERVER")[0])
	source.do("SET", "all that is left", "1")
	r := newRig(t, 1, source)
	r.members[0].do("DEBUG", "POPULATE", "10")
	own := digest(r.members...)
	r.order(func(s *protocol.Source) { s.Yielded, s.MayReplace, s.Presumed = 1, true, true })
	r.restart()
	r.awaitProblem(protocol.SourceIsStranger, "it has 1 keys, and this instance keeps its 10")
	r.expect(own)
}

func TestWritesThatDoNotFitWaitForRoomOrANewCopy(t *testing.T) {
	t.Parallel()
	source := start(t, programs(t, "VALKEY_SERVER")[0])
	source.do("SET", "key", "1")
	r := newRig(t, 1, source)
	r.members[0].do("CONFIG", "SET", "maxmemory", "8mb")
	r.restart()
	r.awaitLinked()
	overfill := func() {
		for i := range 100 {
			source.do("SET", "large"+strconv.Itoa(i), strings.Repeat("x", 200_000))
		}
		r.awaitProblem(protocol.DoesNotFit, "limits.memory")
		source.do("FLUSHALL", "SYNC")
		source.do("INCR", "small")
	}
	overfill()
	if count, _ := source.do("WAIT", "1", "500").AsInt64(); count != 0 {
		t.Error("the source's clients are told of a copy that the instance does not have")
	}
	token := r.awaitProblem(protocol.DoesNotFit, "has filled").Token
	r.order(func(s *protocol.Source) { s.Confirmed = token })
	eventually(t, "the new copy", func() error { return r.members[0].says("1", "GET", "small") })
	r.awaitLinked()

	overfill()
	source.do("SET", "last", "1")
	r.members[0].do("CONFIG", "SET", "maxmemory", "0")
	r.cutOver()
	r.expect(digest(source))
	if err := source.says("sync_full:2\r", "INFO", "stats"); err != nil {
		t.Error(err)
	}
}
