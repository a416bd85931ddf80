package cluster

import (
	"context"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/engine"
)

// routeLimit bounds the wait for an engine that the command may not need otherwise.
const routeLimit = 5 * time.Second

// withEnginesRoute has downloads follow the proxies and mirrors of the engine, if there is one.
// The engine is asked only when something is downloaded.
func withEnginesRoute(ctx context.Context, named config.Provider) (_ context.Context, hangUp func()) {
	return download.WithRoute(ctx, nil, func() download.Route {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), routeLimit)
		defer cancel()
		engines, err := engine.Choose(ctx, string(named))
		if err != nil {
			// The name may be that of a provider with no engine.
			engines, err = engine.Choose(ctx, "")
		}
		if err != nil {
			return engine.Route(ctx, nil)
		}
		defer engines.Close()
		return engine.Route(ctx, engines.Engines[0])
	})
}
