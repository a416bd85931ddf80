package cluster

import (
	"context"
	"fmt"
	"strings"

	"github.com/kindlike/kindlike/internal/interruptible"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/input/cabundle"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
)

// readCAs can be interrupted, since a file may be a pipe.
func readCAs(ctx context.Context, desired *config.Cluster) (cabundle.Bundle, error) {
	if len(desired.TrustedCAs) == 0 {
		return nil, nil
	}
	return interruptible.Get(ctx, func() (cabundle.Bundle, error) { return nodefiles.TrustedCAs(desired) })
}

// inlineCAs puts the certificates in the place of their files. So the record has them for later nodes and
// upgrades, whoever makes those, and a file with new content is a change to the config.
func inlineCAs(ctx context.Context, desired *config.Cluster) error {
	cas, err := readCAs(ctx, desired)
	if err == nil {
		desired.TrustedCAs = cas.PEM()
	}
	return err
}

// trustInDownloads is for a call that has no cluster.
func trustInDownloads(ctx context.Context, entries []string) error {
	cas, err := readCAs(ctx, &config.Cluster{TrustedCAs: entries})
	if err != nil {
		return err
	}
	return download.Trust(ctx, cas)
}

// withCARemedy adds the remedy to a failure that quotes a node's pull.
func withCARemedy(err error) error {
	if err == nil || !cabundle.IsUntrustedPull(err.Error()) || strings.Contains(err.Error(), "--trusted-ca") {
		return err
	}
	return fmt.Errorf("%w\nA node does not know the CA of a registry or a proxy; %s", err, cabundle.Remedy)
}
