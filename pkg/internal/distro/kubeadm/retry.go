package kubeadm

import (
	"context"
	"errors"
	"regexp"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// slowAPI is how a phase ends when one request has failed or taken over ten seconds. No setting lengthens that.
var slowAPI = regexp.MustCompile(`Client\.Timeout exceeded|etcdserver: |Timeout: request did not complete|` +
	`(Get|Post|Put|Patch) "https://[^"]*/apis?/[^"]*": `)

// runPhase runs a phase of "kubeadm init" again for as long as it is only the API that is slow. Each can be repeated.
func runPhase(ctx context.Context, member distro.Member, command []string) error {
	first := true
	return kube.Retry(ctx, func() error {
		// Until it has failed, this is work and no wait.
		if first {
			progress.Waiting(ctx, nil)
			first = false
		}
		err := node.Exec(ctx, member, command...)
		if failed, ok := errors.AsType[*node.CommandError](err); ok && slowAPI.MatchString(failed.Output.String()) {
			return err
		}
		return retry.Permanent(err)
	})
}
