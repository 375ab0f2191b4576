package main

import (
	"context"
	"net"
	"syscall"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/gateway"
)

const (
	// The program, SQLite's cache and its copies of one large row, and the one large message that is being read.
	programBytes = 32 << 20
	// The store, the listeners, idle connections to the agent, webhooks and name look-ups.
	programFiles = 128 + gateway.AdminConnections
)

// A box is what the process may use.
type box struct{ memory, files int64 }

// findBox takes the container's memory limit, or the machine's memory if that is less.
func findBox() box {
	b := box{memory: 1 << 40, files: 1 << 20}
	for _, provider := range []memlimit.Provider{memlimit.FromCgroup, memlimit.FromSystem} {
		if bytes, err := provider(); err == nil && bytes > 0 {
			b.memory = int64(min(uint64(b.memory), bytes))
		}
	}
	if files := new(syscall.Rlimit); syscall.Getrlimit(syscall.RLIMIT_NOFILE, files) == nil { // Go has raised it as far as it may
		b.files = int64(min(uint64(b.files), files.Cur))
	}
	return b
}

// limits are what the gateway allows in a box.
type limits struct {
	box
	sockets, turns, buffer                         int64 // the settings
	shared, queued                                 int64 // memory for connections, turns and downloads; and for what clients have yet to take
	connections, handshakes, downloads, spoolFiles int64
	overfull                                       []string // settings that ask for more than the box has
}

// fit shares out the box. A default shrinks to fit, and a value that was set stands.
//
// Memory is not set aside for the worst that each connection might do, which would leave room for a seventh of the sockets.
// Each draws on one budget for what it holds at the moment. What is not shared out here is for handshakes and for garbage.
func (b box) fit(sockets, turns, buffer setting) limits {
	l := limits{box: b}
	choose := func(s setting, fits int64) int64 {
		if fits = max(1, fits); !isSet(s.name) {
			return min(s.value, fits)
		} else if s.value > fits {
			l.overfull = append(l.overfull, s.name)
		}
		return s.value
	}
	memory := max(b.memory-programBytes, b.memory/4)
	l.shared, l.queued = memory*5/7, memory/12
	l.buffer = choose(buffer, memory/14) // transcripts may use half as much again
	l.turns = choose(turns, min(l.shared*7/8/bridge.TurnBytes, b.files/16))

	l.downloads, l.spoolFiles = min(256, max(4, b.files/32)), min(2048, max(8, b.files/16))
	l.connections = max(b.files-programFiles-2*l.turns-l.downloads-l.spoolFiles, b.files/8) // a turn may be cancelled or steered
	l.sockets = choose(sockets, min(l.shared*6/7/gateway.SocketBytes, l.connections*3/4))
	l.handshakes = min(4096, max(512, l.sockets)) // they may all come back at once

	l.connections = max(l.connections, l.sockets*4/3)
	l.shared = max(l.shared, l.sockets*gateway.SocketBytes*7/6, l.turns*bridge.TurnBytes*8/7)
	return l
}

type setting struct {
	name  string
	value int64
}

func (l limits) log(log zerolog.Logger) {
	log.Info().Int64("memory_mib", l.memory>>20).Int64("open_files", l.files).
		Int64("sockets", l.sockets).Int64("turns", l.turns).Int64("buffer_mib", l.buffer>>20).Int64("shared_mib", l.shared>>20).
		Int64("connections", l.connections).Int64("handshakes", l.handshakes).Int64("downloads", l.downloads).Int64("spool_files", l.spoolFiles).
		Msg("limits")
	if l.overfull != nil {
		log.Warn().Strs("names", l.overfull).Msg("these settings allow more than the memory or the open files can hold")
	}
}

// dialAgent bounds what the kernel holds of a turn or a download that the gateway has yet to read, which is megabytes by default.
func dialAgent(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, network, address)
	if err == nil {
		_ = conn.(*net.TCPConn).SetReadBuffer(128 << 10) // fails only once closed
	}
	return conn, err
}
