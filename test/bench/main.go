// Bench measures the ttygate binary beside a plain Node bridge (the baseline)
// and beside TLS proxies, and prints a Markdown table. It fails if a frame is
// lost, but not if a target is missed. It reads /proc, so it needs Linux.
//
//	go run ./test/bench
//	go run ./test/bench -scenarios burst,turn -subjects ttygate,baseline
//	go run ./test/bench -breadth
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/ttygate/ttygate/test/harness"
)

type options struct {
	breadth   bool
	scenarios []string
	subjects  []string
	runs      int
	scale     float64
	binary    string
}

func main() {
	var o options
	list := func(into *[]string) func(string) error {
		return func(value string) error {
			*into = strings.Fields(strings.ToLower(strings.ReplaceAll(value, ",", " ")))
			return nil
		}
	}
	flag.BoolVar(&o.breadth, "breadth", false, "run the second set, each at two sizes: "+strings.Join(names(breadth), ", "))
	flag.Func("scenarios", "comma-separated `names` (default all: "+strings.Join(names(scenarios), ", ")+")", list(&o.scenarios))
	flag.Func("subjects", "comma-separated `names` (default those installed of "+strings.Join(everyone, ", ")+")", list(&o.subjects))
	flag.IntVar(&o.runs, "runs", 3, "measured runs of each scenario")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies each scenario's size")
	flag.StringVar(&o.binary, "binary", "", "`path` of ttygate (default: build it)")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := bench(ctx, o, os.Stdout, os.Stderr)
	stop()
	harness.Cleanup()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func names(set []scenario) (all []string) {
	for _, sc := range set {
		all = append(all, sc.name)
	}
	return all
}

// plan checks the options, and returns the rows that they ask for.
func plan(o options) (rows []*row, err error) {
	set := scenarios
	if o.breadth {
		set = breadth
	}
	if o.runs < 1 || !(o.scale > 0) {
		return nil, errors.New("-runs and -scale must be above 0")
	}
	if err := errors.Join(among("scenario", o.scenarios, names(set)), among("subject", o.subjects, everyone)); err != nil {
		return nil, err
	}
	for _, sc := range set {
		if len(o.scenarios) > 0 && !slices.Contains(o.scenarios, sc.name) {
			continue
		}
		sc.size = max(1, int(float64(sc.size)*o.scale))
		measured := &row{scenario: sc}
		if o.breadth {
			measured.usual, measured.size = &row{scenario: sc}, 10*sc.size
		} else if sc.small != nil {
			measured.usual = &row{scenario: sc}
			measured.usual.size = min(*sc.small, max(1, int(float64(*sc.small)*o.scale)))
		}
		rows = append(rows, measured)
	}
	return rows, nil
}

func among(what string, chosen, known []string) error {
	for _, name := range chosen {
		if !slices.Contains(known, name) {
			return fmt.Errorf("unknown %s %q: choose from %s", what, name, strings.Join(known, ", "))
		}
	}
	return nil
}

func bench(ctx context.Context, o options, table, progress io.Writer) error {
	if runtime.GOOS != "linux" {
		return errors.New("CPU time and memory are read from /proc, which needs Linux")
	}
	rows, err := plan(o)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "ttygate-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	r, err := newRig(o, dir)
	if err != nil {
		return err
	}
	defer r.close()

	var present, versions []string
	for _, subject := range everyone {
		if len(o.subjects) > 0 && !slices.Contains(o.subjects, subject) {
			continue
		}
		version, err := r.version(ctx, subject)
		switch {
		case err == nil:
			present, versions = append(present, subject), append(versions, version)
		case len(o.subjects) > 0 || subject == ttygate:
			return fmt.Errorf("%s: %w", subject, err)
		default:
			fmt.Fprintf(progress, "skipping %s: %v\n", subject, err)
		}
	}
	r.subjects = present

	var failures []error
	for _, row := range rows {
		r.measure(ctx, row, progress)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		for _, sized := range row.sizes() {
			for subject, err := range sized.failed {
				failures = append(failures, fmt.Errorf("%s at size %d on %s: %w", row.name, sized.size, subject, err))
			}
		}
	}
	report(table, r.options, rows, versions)
	return errors.Join(failures...)
}

// measure fills a row. Its subjects and sizes take turns, so that a change in the machine's load meets them all.
func (r *rig) measure(ctx context.Context, measured *row, progress io.Writer) {
	var entrants []*entrant
	for _, sized := range measured.sizes() {
		sized.figures, sized.failed = map[string][]float64{}, map[string]error{}
		for _, subject := range r.subjects {
			if slices.Contains(sized.subjects, subject) {
				entrants = append(entrants, &entrant{row: sized, subject: subject})
			}
		}
	}
	for range r.runs {
		var round sync.WaitGroup
		for _, e := range entrants {
			r.stage.Lock()
			round.Go(func() {
				defer r.stage.Unlock()
				if e.failed[e.subject] != nil {
					return
				}
				figure, err := r.once(ctx, e)
				if err != nil {
					e.failed[e.subject] = err
					return
				}
				e.figures[e.subject] = append(e.figures[e.subject], figure)
				fmt.Fprintf(progress, "%-14s %-7d %-9s %8s %s\n", e.name, e.size, e.subject, number(figure), e.unit)
			})
		}
		round.Wait()
	}
	for _, e := range entrants {
		if e.warm != nil {
			e.warm.remove()
		}
	}
}

// An entrant is one subject in one row.
type entrant struct {
	*row
	subject string
	warm    *server
}

func (r *rig) once(ctx context.Context, e *entrant) (float64, error) {
	if e.warm != nil {
		return r.try(ctx, e.warm, e.scenario)
	}
	srv, err := r.start(ctx, e.subject, e.env)
	if err != nil {
		return 0, err
	}
	if e.fresh {
		defer srv.remove()
	} else {
		// A whole run that does not count, for the baseline's JIT and everyone's heap.
		e.warm = srv
		if _, err := r.try(ctx, srv, e.scenario); err != nil {
			return 0, err
		}
	}
	return r.try(ctx, srv, e.scenario)
}
