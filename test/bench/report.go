package main

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// A row is one scenario at one size.
type row struct {
	scenario
	figures map[string][]float64 // by subject, one for each run
	failed  map[string]error     // by subject
	usual   *row                 // the same at a smaller size
}

func (r *row) sizes() []*row {
	if r.usual == nil {
		return []*row{r}
	}
	return []*row{r.usual, r}
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (r *row) median(subject string) (float64, bool) {
	if r == nil || r.failed[subject] != nil || len(r.figures[subject]) == 0 {
		return 0, false
	}
	return median(r.figures[subject]), true
}

// over divides ttygate's median by another.
func (r *row) over(other *row, subject string) (float64, bool) {
	ours, measured := r.median(ttygate)
	theirs, ok := other.median(subject)
	return ours / theirs, measured && ok
}

func (r *row) cells(subjects []string) []string {
	cells := []string{fmt.Sprintf("`%s`: "+r.load, r.name, r.size), r.unit}
	for _, subject := range subjects {
		cell := ""
		if figure, ok := r.median(subject); ok {
			cell = number(figure)
		} else if r.failed[subject] != nil {
			cell = "**failed**"
		}
		cells = append(cells, cell)
	}
	var ratio, verdict string
	value, judged := r.median(ttygate)
	switch smaller, _ := r.usual.median(ttygate); {
	case r.against != "":
		if value, judged = r.over(r, r.against); judged {
			ratio = number(value) + " × " + r.against
		}
	case r.small != nil:
		value, judged = r.over(r.usual, ttygate)
		ratio = fmt.Sprintf("%s × with %d (%s)", number(value), r.usual.size, number(smaller))
	}
	switch smaller, hasSmaller := r.usual.median(ttygate); {
	case r.target == 0 && !r.mustBeZero && hasSmaller:
		verdict = number(smaller)
	case r.target == 0 && !r.mustBeZero || !judged:
	case value > r.target || value <= 0 && r.against != "":
		verdict = fmt.Sprintf("%g, **missed**", r.target)
	default:
		verdict = fmt.Sprintf("%g, holds", r.target)
	}
	return append(cells, ratio, verdict)
}

// number gives three significant digits, and no exponent.
func number(value float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", value), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// report writes the rows as a Markdown table, and what they were measured on.
func report(w io.Writer, o options, rows []*row, versions []string) {
	subjects := slices.DeleteFunc(slices.Clone(o.subjects), func(subject string) bool {
		return !slices.ContainsFunc(rows, func(r *row) bool { return slices.Contains(r.subjects, subject) })
	})
	last := "Target"
	if o.breadth {
		last = "At a tenth of the size"
	}
	head := slices.Concat([]string{"Scenario", "Unit"}, subjects, []string{"Ratio", last})
	fmt.Fprintf(w, "| %s |\n|%s\n", strings.Join(head, " | "), strings.Repeat("---|", len(head)))
	for _, r := range rows {
		fmt.Fprintf(w, "| %s |\n", strings.Join(r.cells(subjects), " | "))
	}
	processor, _ := procField("/proc/cpuinfo", "model name")
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	fmt.Fprintf(w, "\nMedians of %d runs at scale %g; lower is better. TLS 1.3, X25519 and a P-256 certificate, on loopback.\n", o.runs, o.scale)
	fmt.Fprintf(w, "Hardware: %d cores of %s %s, shared with the clients and the agent; Linux %s.\n",
		runtime.NumCPU(), runtime.GOARCH, processor, strings.TrimSpace(string(kernel)))
	fmt.Fprintf(w, "Versions: %s.\n", strings.Join(versions, "; "))
}
