package lifecycle

import (
	"context"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const awaitingRecovery = "Waiting for the API and etcd"

// decide plans the change. Where that is refused only because running control planes are unwell, it waits for them.
func (o *Operation) decide(ctx context.Context, request Request) (planner.Change, error) {
	change, refusal := o.decideNow(ctx, request)
	if o.DryRun != nil || !planner.MayHeal(refusal) || retry.IsPermanent(refusal) {
		return change, refusal
	}
	var plan steps.Plan
	plan.Add(steps.Step{Title: awaitingRecovery, Do: func(ctx context.Context) error {
		crashloop.Need(ctx, "")
		return retry.Do(ctx, func(time.Duration) time.Duration { return 2 * time.Second }, func() error {
			change, refusal = o.decideNow(ctx, request)
			if planner.MayHeal(refusal) || ctx.Err() != nil {
				return refusal
			}
			return nil
		})
	}})
	if err := o.run(ctx, &plan); err != nil {
		return change, err
	}
	return change, refusal
}
