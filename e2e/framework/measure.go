package framework

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"
)

// Measurement is a row of the benchmark table that is about time.
type Measurement struct {
	Name   string
	Result time.Duration
	Target time.Duration
	// Floor is what no operator could beat on this cluster. It is zero where that is not known.
	Floor time.Duration
	// Flaw, if set, is why the row misses its target whatever the time.
	Flaw string
}

// Unit is the format of a row's figures.
type Unit string

// The units of the benchmark table.
const (
	InSeconds       Unit = "%.2f s"
	InMiB           Unit = "%.1f MiB"
	InKiB           Unit = "%.0f KiB"
	InPercentOfCore Unit = "%.2f%% of a core"
	InCalls         Unit = "%.0f"
)

// Amount is a row of the benchmark table in any unit. Its fields mean what those of a measurement do.
type Amount struct {
	Name                  string
	Unit                  Unit
	Result, Target, Floor float64
	flaw                  string
}

// amounts is filled by the benchmarks, which never run at the same time.
var amounts []Amount

// RecordAmount adds a run to the benchmark table. Runs of one name make one row.
func RecordAmount(a Amount) { amounts = append(amounts, a) }

// Record adds a duration to the benchmark table.
func Record(m Measurement) {
	RecordAmount(Amount{Name: m.Name, Unit: InSeconds, Result: m.Result.Seconds(), Target: m.Target.Seconds(), Floor: m.Floor.Seconds(), flaw: m.Flaw})
}

// Timed returns how long the action took.
func Timed(action func()) time.Duration {
	start := time.Now()
	action()
	return time.Since(start)
}

// Runs is how often Repeat measures.
var Runs = flag.Int("runs", 5, "how often a benchmark with a median is run")

// Repeat measures several times, each with its own cleanup.
func Repeat(b *testing.B, measure func(b *testing.B)) {
	for run := range *Runs {
		b.Run(strconv.Itoa(run+1), measure)
	}
}

func printMeasurements(out io.Writer) error {
	if len(amounts) == 0 {
		return nil
	}
	var names []string
	runs := map[string][]Amount{}
	for _, a := range amounts {
		if runs[a.Name] = append(runs[a.Name], a); len(runs[a.Name]) == 1 {
			names = append(names, a.Name)
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nMEASURE\tRUNS\tMEDIAN\tWORST\tTARGET\tFLOOR\tRATIO\tVERDICT")
	for _, name := range names {
		fmt.Fprintln(table, strings.Join(row(runs[name]), "\t"))
	}
	return table.Flush()
}

func row(runs []Amount) []string {
	sorted := func(figure func(Amount) float64) (figures []float64) {
		for _, run := range runs {
			figures = append(figures, figure(run))
		}
		slices.Sort(figures)
		return figures
	}
	middle, show := len(runs)/2, func(figure float64) string { return fmt.Sprintf(string(runs[0].Unit), figure) }
	results := sorted(func(a Amount) float64 { return a.Result })
	target, floor := sorted(func(a Amount) float64 { return a.Target })[middle], sorted(func(a Amount) float64 { return a.Floor })[middle]
	shownFloor, ratio, verdict := "-", "-", "met"
	if floor != 0 {
		shownFloor, ratio = show(floor), fmt.Sprintf("%.2f", results[middle]/floor)
	}
	if flawed := slices.IndexFunc(runs, func(a Amount) bool { return a.flaw != "" }); flawed >= 0 {
		verdict = "missed: " + runs[flawed].flaw
	} else if results[middle] > target {
		verdict = "missed"
	}
	return []string{runs[0].Name, strconv.Itoa(len(runs)), show(results[middle]), show(slices.Max(results)), show(target), shownFloor, ratio, verdict}
}

// IsFirstRun is for what a repeated benchmark measures only once.
func IsFirstRun(b *testing.B) bool { return strings.HasSuffix(b.Name(), "/1") }
