package e2e

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"
)

// measurement is a row of the benchmark table that is about time.
type measurement struct {
	name   string
	result time.Duration
	target time.Duration
	// floor is what no operator could beat on this cluster. It is zero where that is not known.
	floor time.Duration
	// flaw misses the target whatever the time.
	flaw string
}

// unit is the format of a row's figures.
type unit string

const (
	inSeconds       unit = "%.2f s"
	inMiB           unit = "%.1f MiB"
	inKiB           unit = "%.0f KiB"
	inPercentOfCore unit = "%.2f%% of a core"
	inCalls         unit = "%.0f"
)

// amount is a row of the benchmark table in any unit. Its fields mean what those of a measurement do.
type amount struct {
	name                  string
	unit                  unit
	result, target, floor float64
	flaw                  string
}

// amounts is filled by the benchmarks, which never run at the same time.
var amounts []amount

func recordAmount(a amount) { amounts = append(amounts, a) }

func record(m measurement) {
	recordAmount(amount{name: m.name, unit: inSeconds, result: m.result.Seconds(), target: m.target.Seconds(), floor: m.floor.Seconds(), flaw: m.flaw})
}

func timed(action func()) time.Duration {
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
		format, floor, verdict := string(a.unit), "-", "met"
		if a.floor != 0 {
			floor = fmt.Sprintf(format, a.floor)
		}
		if a.flaw != "" {
			verdict = "missed: " + a.flaw
		} else if a.result > a.target {
			verdict = "missed"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", a.name, fmt.Sprintf(format, a.result), fmt.Sprintf(format, a.target), floor, verdict)
	}
	return table.Flush()
}
