package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/apimachinery/pkg/types"
)

// world is everything in one history.
type world struct {
	clock
	network
	Setting
	rand *rand.Rand
	ids  int

	kube     *kubernetes
	operator *operator
	oracle   *oracle
	injector *injector
	// servers are those that run, whether or not their pods still exist.
	servers  []*server
	podByUID map[types.UID]*pod

	stats Stats
	// lines is nil unless the history is traced.
	lines *[]string
}

func newWorld(h History, lines *[]string) *world {
	w := &world{Setting: h.Setting, rand: rand.New(rand.NewPCG(h.Seed, 1)), podByUID: map[types.UID]*pod{}, lines: lines}
	w.now, w.latency = time.Second, h.Latency // No instant of a history is zero, which means "not set".
	newHost := func(name string, index int) *host {
		return &host{name: name, index: index, skew: w.between(-h.Skew, h.Skew), troubledAt: never}
	}
	w.kube = &kubernetes{
		w: w, control: newHost("the API server", 0),
		sets: map[string]*statefulSet{}, pods: map[string]*pod{}, claims: map[string]*claim{},
	}
	for i := range h.Nodes {
		w.kube.nodes = append(w.kube.nodes, &node{host: newHost("node-"+strconv.Itoa(i), i+2), k: w.kube, heardAt: w.now})
	}
	w.oracle, w.injector = newOracle(w), newInjector(w)
	w.operator = startOperator(w, newHost("the operator", 1))
	w.every(controlTick, w.kube.tick)
	return w
}

func (w *world) timeOn(h *host) time.Time { return epoch.Add(w.now + h.skew) }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.rand.Int64N(int64(most-least)+1))
}

// newID returns text that is unique in the history, and sorts at random.
func (w *world) newID() string {
	w.ids++
	return strconv.Itoa(1000+w.rand.IntN(9000)) + "-" + strconv.Itoa(w.ids)
}

// transferTime is how long it takes to save, send or load a shard's data.
func (w *world) transferTime(hasData bool) time.Duration {
	if !hasData {
		return w.between(5*time.Millisecond, 20*time.Millisecond)
	}
	return w.between(w.Transfer/2, w.Transfer)
}

// serverOf returns the server that a member's Service leads to, or nil.
func (w *world) serverOf(member string) *server {
	if p := w.kube.pods[member]; p != nil && p.server != nil && p.server.alive {
		return p.server
	}
	return nil
}

// serverAt returns that server if it answers a host.
func (w *world) serverAt(member string, from *host) *server {
	if s := w.serverOf(member); s != nil && s.responsive() && w.connects(from, s.host()) {
		return s
	}
	return nil
}

func (w *world) removeServer(s *server) {
	w.servers = slices.DeleteFunc(slices.Clone(w.servers), func(other *server) bool { return other == s })
}

// trace adds a line to the history that a failure prints.
func (w *world) trace(who string, words ...string) {
	if w.lines != nil {
		*w.lines = append(*w.lines, fmt.Sprintf("%8.3fs  %-12s %s", w.now.Seconds(), who, strings.Join(words, "")))
	}
}

// log takes a log line of the product.
func (w *world) log(who, message string, fields []zap.Field) {
	w.stats.Actions++
	if w.lines == nil {
		return
	}
	values := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(values)
		message += fmt.Sprintf(" %s=%v", field.Key, values.Fields[field.Key])
	}
	w.trace(who, message)
}

func (w *world) operatorLog() *zap.Logger { return zap.New(operatorLog{zap.InfoLevel, w}) }

type operatorLog struct {
	zapcore.LevelEnabler
	w *world
}

func (l operatorLog) With([]zap.Field) zapcore.Core { return l }
func (l operatorLog) Sync() error                   { return nil }

func (l operatorLog) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return checked.AddCore(entry, l)
}

func (l operatorLog) Write(entry zapcore.Entry, fields []zap.Field) error {
	l.w.log("operator", entry.Message, fields)
	return nil
}
