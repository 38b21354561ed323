// Command sim runs the simulator: many random histories, or the one of a seed.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"syscall"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/sim"
)

const defaultRuns = 250

var (
	seed    = flag.Uint64("seed", 0, "the first seed; alone, it replays one history and tells it (default: random)")
	runs    = flag.Int("runs", 0, "how many histories to run (default 250)")
	faults  = flag.Int("faults", 0, "run until this many faults have struck, in place of -runs")
	limit   = flag.Duration("limit", 0, "stop after this long")
	goOn    = flag.Bool("go-on", false, "list every seed that fails, in place of telling the first")
	asJSON  = flag.Bool("json", false, "print only the first history that fails, as JSON")
	whole   = flag.Bool("whole", false, "tell a history that fails without shrinking it")
	play    = flag.String("play", "", "play the history in this file with several timings, and tell the first that fails")
	keep    = flag.String("keep", "", "write a history that fails to this file, shrunk")
	profile = flag.String("cpuprofile", "", "write a CPU profile to this file")
)

func main() {
	flag.Parse()
	// The speed that it prints is that of one core, with the garbage collector on it.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(1000)
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run() error {
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	if *play != "" {
		h, err := sim.ReadHistory(*play)
		if err != nil {
			return err
		}
		h, _ = sim.FirstToFail(h)
		return replay(h)
	}
	if *seed != 0 && *runs == 0 && *faults == 0 && *limit == 0 {
		return replay(sim.NewHistory(*seed))
	}
	if *seed == 0 {
		*seed = 1 + rand.Uint64N(1e12)
	}
	if *runs == 0 && *faults == 0 && *limit == 0 {
		*runs = defaultRuns
	}
	return explore()
}

func replay(h sim.History) error {
	stats, violation := sim.Run(h)
	if violation == nil {
		fmt.Print(sim.Tell(h))
		return nil
	}
	var err error
	if *keep != "" {
		err = sim.Shrink(h, violation.Promise).Write(*keep)
	}
	switch {
	case *asJSON && err == nil:
		err = printFinding(h, stats, violation)
	case *whole:
		fmt.Print(sim.Tell(h))
	default:
		fmt.Print(sim.Report(h, violation))
	}
	return errors.Join(errors.New(violation.String()), err)
}

func printFinding(h sim.History, total sim.Stats, violation *sim.Violation) error {
	return json.NewEncoder(os.Stdout).Encode(sim.Finding{Seed: h.Seed, Faults: total.Faults, Violation: *violation})
}

func explore() error {
	var total sim.Stats
	began, failures := time.Now(), 0
	if !*asJSON {
		defer func() { summarize(total, cpuTime()) }()
	}
	for next := *seed; !isOver(total, time.Since(began)); next++ {
		h := sim.NewHistory(next)
		stats, violation := sim.Run(h)
		total.Add(stats)
		if violation == nil {
			continue
		}
		if *asJSON {
			return errors.Join(errors.New(violation.String()), printFinding(h, total, violation))
		}
		fmt.Printf("seed %d fails after %d faults (%s): %s\n", next, total.Faults, h.Setting, violation)
		if !*goOn {
			return replay(h)
		}
		failures++
	}
	if failures > 0 {
		return fmt.Errorf("%d histories break a promise", failures)
	}
	return nil
}

func isOver(total sim.Stats, elapsed time.Duration) bool {
	return *runs != 0 && total.Histories >= *runs || *faults != 0 && total.Faults >= *faults || *limit != 0 && elapsed > *limit
}

// cpuTime leaves out the time that other programs have had the core.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It cannot fail for the calling process.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func summarize(total sim.Stats, elapsed time.Duration) {
	for _, what := range slices.Sorted(maps.Keys(total.Seen)) {
		fmt.Printf("%9d  %s\n", total.Seen[what], what)
	}
	fmt.Printf("%d histories from seed %d: %d faults, %d writes and %d reconciles in %s of CPU, or %.0f faults a minute\n",
		total.Histories, *seed, total.Faults, total.Writes, total.Reconciles, elapsed.Round(time.Second), float64(total.Faults)/elapsed.Minutes())
}
