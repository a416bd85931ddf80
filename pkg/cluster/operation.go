package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/k0s"
	"github.com/kindlike/kindlike/pkg/internal/distro/k3s"
	"github.com/kindlike/kindlike/pkg/internal/distro/kubeadm"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/container"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/inventory"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/sshconn"
)

// DefaultTimeout is how long a change to a cluster may take unless told otherwise.
const DefaultTimeout = 5 * time.Minute

// job is an operation, and the provider that was chosen for it: one of containers and hosts.
type job struct {
	*lifecycle.Operation
	containers *container.Cluster
	hosts      *ssh.Cluster
	// engine is set if the user has named the one for the containers.
	engine config.Provider
}

// newJob connects to nothing. command is how others who wait for the cluster's lock are told of it.
func (m *Manager) newJob(command, name string, where config.Provider, timeout time.Duration) (job, error) {
	if timeout < 0 {
		return job{}, fmt.Errorf("the timeout is %v; give a positive one", timeout)
	}
	j := job{Operation: &lifecycle.Operation{
		Cluster: cmp.Or(name, config.DefaultName), NewDriver: m.newDriver, Report: m.reporter(), Log: m.logger(),
		Command: command, Timeout: cmp.Or(timeout, DefaultTimeout),
	}}
	if where != config.SSHProvider {
		j.containers = &container.Cluster{ClusterName: j.Cluster, NewBuilder: m.builder}
		j.containers.Check = func(ctx context.Context, request provider.Request) error {
			return m.checkMachine(ctx, j.containers.Provider, request)
		}
		j.Provider = j.Clocked(j.containers)
		return j, nil
	}
	j.hosts = &ssh.Cluster{
		ClusterName: j.Cluster, Report: m.reporter(), AdminKubeconfig: distro.AdminKubeconfig,
		Dialer:     &sshconn.Dialer{AcceptNewHostKeys: m.AcceptNewHostKeys, Ask: m.askOffTheClock(j)},
		NewBuilder: func() (*nodeimage.Builder, error) { return m.builder(nil) },
	}
	j.Provider = j.Clocked(j.hosts)
	return j, nil
}

// askOffTheClock is nil if there is nobody to ask.
func (m *Manager) askOffTheClock(j job) func(string, bool) (string, error) {
	if m.Ask == nil {
		return nil
	}
	return func(question string, secret bool) (string, error) {
		defer j.StopClock()()
		return m.Ask(question, secret)
	}
}

func (m *Manager) newDriver(settings *config.Cluster) (distro.Driver, error) {
	switch settings = settings.WithDefaults(); settings.Distro {
	case config.Kubeadm:
		return kubeadm.New(settings), nil
	case config.K0s:
		return k0s.New(settings, m.reporter())
	case config.K3s:
		return k3s.New(settings, m.reporter())
	}
	return nil, fmt.Errorf("the cluster's distribution is %q, which this kindlike does not know; upgrade kindlike", settings.Distro)
}

// awaitHosts gives hosts that do not answer time to boot. Commands that only look, or that take away, do not wait.
func (j job) awaitHosts() {
	if j.hosts != nil {
		j.hosts.BootTimeout = (j.Timeout * 2 / 5).Round(time.Second)
	}
}

// ProviderOf says where the nodes of a cluster would be looked for: on hosts, or in containers, for which it
// answers docker whichever the engine is. It asks neither an engine nor any host.
func (*Manager) ProviderOf(name string) (config.Provider, error) {
	known, err := inventory.Load(cmp.Or(name, config.DefaultName))
	if known != nil {
		return config.SSHProvider, nil
	}
	return config.DockerProvider, err
}

// do connects, and ends the job after work.
func (m *Manager) do(ctx context.Context, j job, work func() error) error {
	if j.hosts != nil {
		defer j.hosts.Close()
	} else {
		all, err := connect(ctx, j.engine)
		if err != nil {
			return err
		}
		defer all.close()
		if j.containers.Provider, err = all.homeOf(ctx, j.Cluster); err != nil {
			return err
		}
	}
	defer m.reportTimings(&j.Timeline)
	defer j.Close()
	err := withCause(ctx, work())
	if ctx.Err() == nil && errors.Is(err, context.Canceled) {
		return cmp.Or(j.TimedOut(), err)
	}
	return err
}

// operate does a job on a cluster that exists.
func (m *Manager) operate(ctx context.Context, command, name string, timeout time.Duration, work func(job) error) error {
	where, err := m.ProviderOf(name)
	if err != nil {
		return err
	}
	j, err := m.newJob(command, name, where, timeout)
	if err != nil {
		return err
	}
	return m.do(ctx, j, func() error { return work(j) })
}
