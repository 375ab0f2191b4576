package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/ttygate/ttygate/test/harness"
)

const mib = 1 << 20

// A usage is what the gateway holds, by its own metrics. Sizes are in MiB.
type usage struct {
	sockets, goroutines, files float64
	heap                       float64 // objects, live or not yet collected
	memory                     float64 // all that the runtime has not given back to the system
	buffers                    float64 // conversation logs, which keep finished turns for an hour
}

func (u usage) String() string {
	return fmt.Sprintf("%4g sockets %5g goroutines %4g files; MiB: %5.1f memory %5.1f heap %4.1f buffers",
		u.sockets, u.goroutines, u.files, u.memory, u.heap, u.buffers)
}

func (s *soak) usage(ctx context.Context) (usage, error) {
	page, err := harness.Do(ctx, s.gateway.Client, http.MethodGet, s.gateway.AdminURL("/metrics"), "", nil)
	if err != nil {
		return usage{}, err
	}
	read := func(series string) float64 {
		value, missing := harness.MetricValue(string(page.Body), series)
		err = errors.Join(err, missing)
		return value
	}
	u := usage{
		sockets: read("ttygate_sockets"), goroutines: read("go_goroutines"), files: read("process_open_fds"),
		heap:    read("go_memstats_heap_alloc_bytes") / mib,
		memory:  (read("go_memstats_sys_bytes") - read("go_memstats_heap_released_bytes")) / mib,
		buffers: read("ttygate_buffer_bytes") / mib,
	}
	return u, err
}

func (s *soak) status(ctx context.Context) string {
	u, err := s.usage(ctx)
	if err != nil {
		return err.Error()
	}
	return u.String()
}

// zero checks that gauges are 0.
func (s *soak) zero(ctx context.Context, gauges ...string) error {
	for _, gauge := range gauges {
		if value, err := s.gateway.Metric(ctx, gauge); err != nil {
			return err
		} else if value != 0 {
			return fmt.Errorf("%s is %g", gauge, value)
		}
	}
	return nil
}

// recovered waits for the gateway to hold no more than a new one did, apart from its logs.
// The scrapes make garbage, and so bring on the collections that show the live heap.
func (s *soak) recovered(ctx context.Context, before usage) error {
	var now usage
	err := s.await(ctx, "the gateway to let go of what it held", func() (err error) {
		if now, err = s.usage(ctx); err != nil {
			return err
		}
		return errors.Join(now.within(before), s.zero(ctx, "ttygate_spool_bytes"))
	})
	fmt.Fprintf(s.out, "\nat the start: %s\nat the end:   %s\n", before, now)
	return err
}

func (u usage) within(before usage) (err error) {
	// A log's true cost is a little over its bytes, and the collector lets the heap double.
	heap := before.heap + 1.25*u.buffers + 8
	for _, c := range []struct {
		what       string
		got, limit float64
	}{
		{"sockets", u.sockets, 0},
		{"goroutines", u.goroutines, before.goroutines + 3}, // room for a probe of the agent in flight
		{"files", u.files, before.files + 1},
		{"MiB of buffers", u.buffers, 64},
		{"MiB of heap", u.heap, heap},
		{"MiB of memory", u.memory, before.memory + 2*heap + 16},
	} {
		if c.got > c.limit {
			err = errors.Join(err, fmt.Errorf("%.4g %s, where %.4g is the most to expect", c.got, c.what, c.limit))
		}
	}
	return err
}
