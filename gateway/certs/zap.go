package certs

import (
	"slices"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// zapLogger sends certmagic's log to zerolog. Strangers can make it complain,
// by asking for challenges, so its lines are rationed.
func zapLogger(log zerolog.Logger) *zap.Logger {
	log = log.Sample(&zerolog.BurstSampler{Burst: 60, Period: time.Minute})
	return zap.New(&zapCore{log: &log})
}

type zapCore struct {
	log    *zerolog.Logger
	fields []zapcore.Field // not encoded until a line is written: every handshake adds some
}

// level drops certmagic's debug lines, several to a handshake, and demotes its
// info lines, which narrate locks and timers.
func level(l zapcore.Level) zerolog.Level {
	switch {
	case l >= zapcore.ErrorLevel:
		return zerolog.ErrorLevel
	case l == zapcore.WarnLevel:
		return zerolog.WarnLevel
	}
	return zerolog.DebugLevel
}

func (c *zapCore) Enabled(l zapcore.Level) bool {
	return l >= zapcore.InfoLevel && level(l) >= c.log.GetLevel()
}

func (c *zapCore) With(fields []zapcore.Field) zapcore.Core {
	return &zapCore{log: c.log, fields: slices.Concat(c.fields, fields)}
}

func (c *zapCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c *zapCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	encoded := zapcore.NewMapObjectEncoder()
	for _, field := range slices.Concat(c.fields, fields) {
		field.AddTo(encoded)
	}
	c.log.WithLevel(level(entry.Level)).Str("library", "certmagic").Fields(encoded.Fields).Msg(entry.Message)
	return nil
}

func (c *zapCore) Sync() error { return nil }
