package observe

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

type hungNode struct{ node.Absent }

func (hungNode) ReadFile(ctx context.Context, _ string) ([]byte, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestASlowReadSaysWhatItWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shown := make(chan string, 100)
		ctx, end := new(progress.Waits).Begin(t.Context(), func(e progress.Event) { shown <- e.Detail }, "Waiting", "")
		defer end()
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		infra := provider.Infrastructure{Machines: []provider.Machine{{Node: hungNode{"cp1"}}}}
		_, err := (&Observer{Log: slog.New(slog.DiscardHandler)}).ReadRecords(ctx, "c", infra)
		if err == nil || len(shown) == 0 || !strings.Contains(<-shown, "record") {
			t.Errorf("it did not say that it waits for a record, and ended with %v", err)
		}
	})
}
