package main

import (
	"time"
)

// A scenario gives one figure for a subject. Lower is better.
type scenario struct {
	name       string
	load       string // describes it; %d is the size
	unit       string
	size       int // at scale 1
	subjects   []string
	against    string  // the subject that ttygate's figure is divided by
	small      *int    // or else the size whose figure it is divided by
	target     float64 // the most that this ratio, or with neither the figure, may be; 0 for none
	mustBeZero bool
	env        []string // for ttygate; $AGENT is the agent's address
	fresh      bool     // needs a new process for each run, and so gets no warm-up
	run        func(t *trial, size int) (float64, error)
}

var (
	everyone = []string{ttygate, baseline, nginx, haproxy, caddy}
	bridges  = []string{ttygate, baseline}
	alone    = []string{ttygate}
)

const reminder = "Stand-up starts in five minutes, in the usual room."

var scenarios = append([]scenario{
	{
		name: "burst", load: "16 full-stream sockets, 10 turns each of %d tokens, as fast as the agent writes", unit: "CPU µs a token",
		size: 5000, subjects: everyone, against: baseline, target: 0.2,
		run: func(t *trial, n int) (float64, error) {
			return t.stream(16, 10, n, tokens(script{full: true}, prose, n))
		},
	},
	{
		name: "paced", load: "200 turns of %d tokens, one every 10 ms", unit: "CPU µs a token",
		size: 150, subjects: everyone, against: baseline, target: 0.5,
		run: func(t *trial, n int) (float64, error) {
			return t.stream(200, 1, n, tokens(script{full: true, pace: 10 * time.Millisecond}, prose, n))
		},
	},
	{
		name: "tools", load: "16 plain sockets, 10 turns each of %d calls with 4 KiB results", unit: "CPU µs a call",
		size: 100, subjects: everyone, against: baseline, target: 0.3,
		run: func(t *trial, n int) (float64, error) { return t.stream(16, 10, n, calls(source, n, 4<<10)) },
	},
	{
		name: "turn", load: "one plain socket, `input` to `result`, %d times", unit: "median µs",
		size: 2000, subjects: everyone, against: baseline, target: 0.6, run: (*trial).turns,
	},
	{
		name: "connect", load: "%d handshakes to `hello`, each then closed", unit: "CPU µs",
		size: 800, subjects: everyone, against: baseline, target: 0.45,
		run: func(t *trial, n int) (float64, error) {
			return t.connect(n, func(int) (string, error) { return token, nil })
		},
	},
	{
		name: "fanout", load: "100 messages, one after another, to %d sockets", unit: "CPU µs a delivery",
		size: 2000, subjects: bridges, against: baseline, target: 0.1, run: (*trial).fanout,
	},
	{
		name: "idle", load: "%d sockets, 5 s after one turn each", unit: "KiB a socket",
		size: 5000, subjects: everyone, against: haproxy, target: 0.7, fresh: true, run: (*trial).idle,
	},
	{
		name: "rest", load: "no sockets, %d ms after start-up", unit: "MiB",
		size: 500, subjects: everyone, against: baseline, target: 0.3, fresh: true,
		run: func(t *trial, n int) (float64, error) {
			time.Sleep(time.Duration(n) * time.Millisecond)
			kib, err := memory(t.server.pid, resident)
			return kib / 1024, err
		},
	},
	{
		name: "images", load: "%d sockets each send four 8 MiB images", unit: "peak MiB above rest",
		size: 8, subjects: bridges, against: baseline, target: 0.03, fresh: true, run: (*trial).images,
	},
}, keptScenarios...)

// stream has sockets run turns side by side, each of which counts as that many units.
func (t *trial) stream(n, turns, units int, sc *script) (float64, error) {
	input := inputFor(t.agent.learn(t.ctx, sc))
	sockets, err := t.open(n, n, sc.full)
	if err != nil {
		return 0, err
	}
	return t.cpu(n*turns*units, func() error {
		return t.each(n, n, func(i int) error {
			// Real turns are not in step, and ones that were would share their wake-ups.
			time.Sleep(sc.pace * time.Duration(i) / time.Duration(n))
			return t.each(turns, 1, func(int) error { return sockets[i].turn(input, sc) })
		})
	})
}

// shortTurn is a sentence in reply.
func (t *trial) shortTurn(images int) (*script, []byte) {
	sc := t.agent.learn(t.ctx, tokens(script{images: images}, prose, 10))
	return sc, inputFor(sc)
}

func (t *trial) turns(n int) (float64, error) {
	sc, input := t.shortTurn(0)
	s, err := t.dial(t.query(0, false), token)
	times := make([]float64, n)
	for i := 0; i < n && err == nil; i++ {
		times[i], err = elapsed(1, func() error { return s.turn(input, sc) })
	}
	return median(times), err
}

func (t *trial) connect(n int, credentialFor func(conversation int) (string, error)) (float64, error) {
	credentials := make([]string, n)
	if err := t.each(n, 1, func(i int) (err error) {
		credentials[i], err = credentialFor(i)
		return err
	}); err != nil {
		return 0, err
	}
	return t.cpu(n, func() error {
		return t.each(n, dialers, func(i int) error {
			s, err := t.dial(t.query(i, false), credentials[i])
			if err != nil {
				return err
			}
			return s.leave()
		})
	})
}

func (t *trial) fanout(n int) (float64, error) {
	sockets, err := t.open(n, 1, false)
	if err != nil {
		return 0, err
	}
	want := messages(100, reminder)
	return t.cpu(n*len(want), func() error {
		return t.broadcast(sockets, want, func() error { return t.post(0, want) })
	})
}

func (t *trial) idle(n int) (float64, error) {
	sc, input := t.shortTurn(0)
	kib, err := t.growth(resident, func() error {
		err := t.each(n, dialers, func(i int) error {
			s, err := t.dial(t.query(i, false), token)
			if err != nil {
				return err
			}
			if err = s.turn(input, sc); err == nil {
				t.linger(s)
			}
			return err
		})
		time.Sleep(time.Duration(min(t.scale, 1) * float64(5*time.Second)))
		return err
	})
	return kib / float64(n), err
}

func (t *trial) images(n int) (float64, error) {
	sc, input := t.shortTurn(4)
	kib, err := t.growth(peak, func() error {
		sockets, err := t.open(n, n, false)
		if err != nil {
			return err
		}
		return t.each(n, n, func(i int) error { return sockets[i].turn(input, sc) })
	})
	return kib / 1024, err
}
