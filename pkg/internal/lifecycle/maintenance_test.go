package lifecycle_test

import (
	"context"
	"fmt"
	"os"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
)

// maintain runs the commands that keep a cluster going.
func (u *user) maintain(
	ctx context.Context, c *lifecycle.Cluster, verb string, words []string,
) (done lifecycle.Result, err error) {
	switch verb {
	case "upgrade cluster":
		options := lifecycle.UpgradeOptions{Nodes: words[1:], Kubeconfig: os.DevNull}
		options.Version, err = kubeversion.Parse(words[0])
		u.check(err)
		if u.snapshots.Dir != "" {
			options.Snapshots = &u.snapshots
		}
		done.Upgraded, err = c.Upgrade(ctx, options)
	case "renew certs":
		_, err = c.RenewCertificates(ctx, os.DevNull)
	case "recover cluster":
		_, err = c.Recover(ctx, lifecycle.RecoverOptions{Snapshot: u.open(words)})
	default:
		u.check(fmt.Errorf("there is no command %q", verb))
	}
	return done, err
}
