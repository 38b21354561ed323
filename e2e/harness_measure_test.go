package e2e

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"
)

// measurement is one row of the benchmark table.
type measurement struct {
	name   string
	result time.Duration
	target time.Duration
	// floor is what no operator could beat on this cluster. It is zero where that is not known.
	floor time.Duration
	// flaw misses the target whatever the time.
	flaw string
}

// measurements is filled by the benchmarks, which never run at the same time.
var measurements []measurement

func record(m measurement) { measurements = append(measurements, m) }

func timed(action func()) time.Duration {
	start := time.Now()
	action()
	return time.Since(start)
}

func printMeasurements(out io.Writer) error {
	if len(measurements) == 0 {
		return nil
	}
	seconds := func(d time.Duration) string {
		if d == 0 {
			return "-"
		}
		return fmt.Sprintf("%.2f s", d.Seconds())
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nMEASURE\tRESULT\tTARGET\tFLOOR\tVERDICT")
	for _, m := range measurements {
		verdict := "met"
		if m.flaw != "" {
			verdict = "missed: " + m.flaw
		} else if m.result > m.target {
			verdict = "missed"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", m.name, seconds(m.result), seconds(m.target), seconds(m.floor), verdict)
	}
	return table.Flush()
}
