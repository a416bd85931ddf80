// Package drivers is the one place that picks a distribution.
package drivers

import (
	"fmt"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/k0s"
	"github.com/kindlike/kindlike/pkg/internal/distro/k3s"
	"github.com/kindlike/kindlike/pkg/internal/distro/kubeadm"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// New returns the driver for a cluster's settings.
func New(settings *config.Cluster, report progress.Reporter) (distro.Driver, error) {
	settings = settings.WithDefaults()
	switch settings.Distro {
	case config.Kubeadm:
		return kubeadm.New(settings), nil
	case config.K0s:
		return k0s.New(settings, report)
	case config.K3s:
		return k3s.New(settings, report)
	}
	return nil, fmt.Errorf("the cluster's distribution is %q, which this kindlike does not know; upgrade kindlike",
		settings.Distro)
}

// CheckFiles finds the mistakes in the distribution's files that a config names.
func CheckFiles(desired *config.Cluster) error { return singlebinary.CheckFiles(desired) }
