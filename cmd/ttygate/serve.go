package main

import (
	"context"
	"fmt"
	stdlog "log"
	"net"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/term"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/gateway"
	"github.com/ttygate/ttygate/gateway/api"
	"github.com/ttygate/ttygate/gateway/certs"
	"github.com/ttygate/ttygate/metrics"
)

// serve runs the gateway until ctx ends. It calls listening, if given, once both listeners are open.
func serve(ctx context.Context, env *environment, listening func(s *settings, main, admin net.Addr)) error {
	s, err := env.check()
	if err != nil {
		return err
	}
	log, m := newLogger(s.logLevel), metrics.New(version)
	if unknown := unknownSettings(); len(unknown) > 0 {
		log.Warn().Strs("names", unknown).Msg("these are not settings, and are ignored; see ttygate help")
	}
	s.limits.log(log)
	if err := prepareDataDir(s.dataDir); err != nil {
		return fmt.Errorf("TTY_DATA_DIR: %w", err)
	}

	s.agent.Dial, s.agent.Log, s.agent.Metrics = dialAgent, log, m
	agent := operator.New(s.agent)
	defer agent.Close()

	// The store comes first: its lock keeps a second gateway off the whole folder.
	s.store.Frame, s.store.Log, s.store.Metrics = bridge.MessageFrame, log, m
	kept, err := store.Open(s.store)
	if err != nil {
		return err
	}
	defer kept.Close() // it logs its own failure
	if s.auth.Revocations, err = store.Read(kept, (*store.Tx).Revocations); err != nil {
		return fmt.Errorf("%s: %w", store.File, err)
	}
	s.auth.Log = log
	authority, err := auth.New(s.auth)
	if err != nil {
		return err
	}

	main, err := listen(ctx, "TTY_LISTEN", s.listen)
	if err != nil {
		return err
	}
	defer main.Close()
	admin, err := listen(ctx, "TTY_ADMIN_LISTEN", s.adminListen)
	if err != nil {
		return err
	}
	defer admin.Close()

	// Each part stops before those that were started before it, as it may use them.
	edge := s.gateway
	if s.useTLS {
		s.certs.Listen, s.certs.Log, s.certs.Metrics = main.Addr(), log, m
		source, err := certs.New(s.certs)
		if err != nil {
			return err
		}
		edge.TLS, edge.TLSReady = source.TLSConfig(), source.Ready
		defer start(source.Run)()
	}
	defer start(authority.Run)()
	defer start(func(ctx context.Context) { reloadSecret(ctx, "TTY_AGENT_KEY_FILE", s.agentKey, log) })()
	defer start(func(ctx context.Context) { reloadSecret(ctx, "TTY_EVENTS_SECRET_FILE", s.eventsSecret, log) })()
	defer start(agent.Watch)()
	defer start(kept.Run)()

	s.api.Authority, s.api.Store, s.api.Agent, s.api.Log, s.api.Metrics = authority, kept, agent, log, m
	if edge.API, err = api.New(s.api); err != nil {
		return fmt.Errorf("%s: %w", store.File, err)
	}
	defer start(edge.Run)()
	defer start(func(ctx context.Context) { tendMemory(ctx, s.limits, edge.Memory) })()

	log.Info().Stringer("listen", main.Addr()).Stringer("admin", admin.Addr()).Bool("tls", s.useTLS).Str("version", version).Msg("listening")
	if listening != nil {
		listening(s, main.Addr(), admin.Addr())
	}
	return gateway.New(edge).Serve(ctx, main, admin)
}

// start runs a part in the background. What it returns stops the part, and waits for it.
func start(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

func listen(ctx context.Context, setting, address string) (net.Listener, error) {
	listener, err := gateway.Listen(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("%w; set %s to another address", err, setting)
	}
	return listener, nil
}

// prepareDataDir makes the folder, and closes it to others if we may. A mounted
// volume's root may be another user's; the files in it are owner-only either way.
func prepareDataDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if info, err := os.Stat(dir); err == nil && info.Mode()&(os.ModeSticky|os.ModeSetgid) == 0 { // not shared on purpose
		_ = os.Chmod(dir, 0o700)
	}
	return nil
}

func reloadSecret(ctx context.Context, setting string, key *auth.Secret, log zerolog.Logger) {
	var reported bool
	everySecond(ctx, func() {
		err := key.Reload()
		if err != nil && !reported {
			log.Warn().Err(err).Msg(setting + " cannot be read")
		}
		reported = err != nil
	})
}

func everySecond(ctx context.Context, do func()) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			do()
		}
	}
}

// newLogger writes JSON, or columns on a terminal. The standard logger goes there too.
func newLogger(level zerolog.Level) zerolog.Logger {
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	log := zerolog.New(os.Stderr)
	if term.IsTerminal(int(os.Stderr.Fd())) {
		log = zerolog.New(zerolog.ConsoleWriter{Out: os.Stderr, TimeFormat: time.TimeOnly})
	}
	log = log.Level(level).With().Timestamp().Logger()
	stdlog.SetFlags(0)
	stdlog.SetOutput(log.With().Str(zerolog.LevelFieldName, zerolog.LevelWarnValue).Logger())
	return log
}
