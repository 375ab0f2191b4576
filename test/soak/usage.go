package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

const mib = 1 << 20

// A usage is what the gateway holds, by its own metrics. Sizes are in MiB.
type usage struct {
	sockets, goroutines, files float64
	heap                       float64 // objects, live or not yet collected
	memory                     float64 // all that the runtime has not given back to the system
	resident                   float64 // as the kernel counts it, without files: that has SQLite's too
}

func (u usage) String() string {
	return fmt.Sprintf("%4g sockets %5g goroutines %4g files; MiB: %5.1f resident %5.1f memory %5.1f heap",
		u.sockets, u.goroutines, u.files, u.resident, u.memory, u.heap)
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
		heap:   read("go_memstats_heap_alloc_bytes") / mib,
		memory: (read("go_memstats_sys_bytes") - read("go_memstats_heap_released_bytes")) / mib,
	}
	if err == nil && !harness.Race() { // the detector's own memory would hide all else
		u.resident, err = anonymousMemory(s.gateway.Pid())
	}
	return u, err
}

func anonymousMemory(pid int) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	var kib float64
	if _, field, _ := strings.Cut(string(status), "RssAnon:"); err == nil {
		_, err = fmt.Sscan(field, &kib)
	}
	return kib / 1024, err
}

// zero checks that series are 0.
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

// recovered waits for the gateway to hold no more than a new one did.
func (s *soak) recovered(ctx context.Context, before usage) error {
	var now usage
	err := s.await(ctx, "the gateway to let go of what it held", func() (err error) {
		time.Sleep(time.Second) // it returns memory only when quiet, which a stream of scrapes would prevent
		if now, err = s.usage(ctx); err != nil {
			return err
		}
		if err := now.within(before.allowance(s.sockets)); err != nil {
			return err
		}
		return s.zero(ctx, "ttygate_spool_bytes", "ttygate_buffer_bytes", "ttygate_store_errors_total", "ttygate_frames_lost_total")
	})
	fmt.Fprintf(s.out, "\nat the start: %s\nat the end:   %s\nallowed:      %s\n", before, now, before.allowance(s.sockets))
	return err
}

// allowance is the most that a gateway which began with u may hold at rest, once that many sockets have gone.
func (u usage) allowance(sockets int) usage {
	kept := 16 + float64(sockets)*(2<<10)/mib // part-empty spans and the runtime's tables cannot be returned
	return usage{
		goroutines: u.goroutines + 3, files: u.files + 1, // room for a probe of the agent in flight
		heap: u.heap + 8, memory: u.memory + kept, resident: u.resident + kept,
	}
}

func (u usage) within(limit usage) (err error) {
	for _, c := range []struct {
		what       string
		got, limit float64
	}{
		{"sockets", u.sockets, limit.sockets},
		{"goroutines", u.goroutines, limit.goroutines},
		{"files", u.files, limit.files},
		{"MiB of heap", u.heap, limit.heap},
		{"MiB of memory", u.memory, limit.memory},
		{"MiB resident", u.resident, limit.resident},
	} {
		if c.got > c.limit {
			err = errors.Join(err, fmt.Errorf("%.4g %s, where %.4g is the most to expect", c.got, c.what, c.limit))
		}
	}
	return err
}
