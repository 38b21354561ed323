package framework

import (
	"fmt"
	"io"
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

// RecordAmount adds a row to the benchmark table.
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

func printMeasurements(out io.Writer) error {
	if len(amounts) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nMEASURE\tRESULT\tTARGET\tFLOOR\tVERDICT")
	for _, a := range amounts {
		format, floor, verdict := string(a.Unit), "-", "met"
		if a.Floor != 0 {
			floor = fmt.Sprintf(format, a.Floor)
		}
		if a.flaw != "" {
			verdict = "missed: " + a.flaw
		} else if a.Result > a.Target {
			verdict = "missed"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", a.Name, fmt.Sprintf(format, a.Result), fmt.Sprintf(format, a.Target), floor, verdict)
	}
	return table.Flush()
}
