package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/kpmigrate/kpmigrate/internal/report"
)

// openLog sends as much to the terminal as -v asks for, and everything to --log-file.
func (a *app) openLog() error {
	// The API client logs at Debug and SSH just above it, so each -v adds one source.
	levels := []slog.Level{slog.LevelError + 1, slog.LevelInfo, sshLevel, slog.LevelDebug}
	handlers := []slog.Handler{slog.NewTextHandler(a.errs, &slog.HandlerOptions{Level: levels[min(a.verbosity, len(levels)-1)]})}
	if a.logFile != "" {
		file, err := os.OpenFile(a.logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
		if err != nil {
			return fmt.Errorf("--log-file: %w", err)
		}
		a.closers = append(a.closers, func() { file.Close() })
		handlers = append(handlers, slog.NewTextHandler(report.Printer{Out: file}, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	a.log = slog.New(slog.NewMultiHandler(handlers...))
	return nil
}

const sshLevel = slog.LevelDebug + 1

// raised logs everything at one level.
type raised struct {
	slog.Handler
	level slog.Level
}

func (r raised) Enabled(ctx context.Context, _ slog.Level) bool {
	return r.Handler.Enabled(ctx, r.level)
}

func (r raised) Handle(ctx context.Context, record slog.Record) error {
	record.Level = r.level
	return r.Handler.Handle(ctx, record)
}

func (r raised) WithAttrs(attrs []slog.Attr) slog.Handler {
	return raised{r.Handler.WithAttrs(attrs), r.level}
}
