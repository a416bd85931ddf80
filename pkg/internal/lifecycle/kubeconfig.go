package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/kindlike/kindlike/images/agent/certs"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeconfig"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// Access is how a user reaches a cluster.
type Access struct {
	// Server is the API's URL.
	Server         string
	Infrastructure provider.Infrastructure
}

// adminAccess is the administrator's kubeconfig as a control plane has it, and where else it can be pointed.
type adminAccess struct {
	*Cluster
	infra provider.Infrastructure
	// controlPlanes have those whose API works first, where the choice matters.
	controlPlanes []provider.Machine
	port          int
	admin         []byte
}

func (c *Cluster) adminAccess(ctx context.Context) (*adminAccess, error) {
	a := &adminAccess{Cluster: c, port: distro.APIPort}
	if c.capabilities.PublishesAPI {
		return a, inOrder(ctx, a.listControlPlanes, a.readAdmin)
	}
	return a, inOrder(ctx, c.observe, c.checkExists, a.rankControlPlanes, a.readAdmin)
}

func (a *adminAccess) listControlPlanes(ctx context.Context) (err error) {
	a.infra, err = a.Machines(ctx)
	a.controlPlanes = filter(a.infra.Machines, func(m provider.Machine) bool { return m.Role == config.ControlPlane })
	return err
}

func (a *adminAccess) rankControlPlanes(context.Context) error {
	unhealthy := a.observed.Select(func(n *observe.Node) bool {
		return n.ControlPlane() && n.Joined() && !n.Serving() && n.Problem == nil
	})
	for _, n := range slices.Concat(a.observed.Select((*observe.Node).Serving), unhealthy) {
		a.controlPlanes = append(a.controlPlanes, n.Machine)
	}
	if len(a.controlPlanes) == 0 {
		none := fmt.Errorf("cluster %q has no kubeconfig: no control plane can be reached", a.Name)
		return errors.Join(none, a.observed.APIProblem)
	}
	a.infra = a.observed.Infrastructure
	a.port = a.driver.Requirements().APIPort
	return nil
}

func (a *adminAccess) readAdmin(ctx context.Context) error {
	err := errors.New("it has no control plane")
	for _, m := range a.controlPlanes {
		a.admin, err = m.ReadFile(ctx, distro.AdminKubeconfig)
		if err == nil {
			return a.checkUnexpired()
		}
	}
	// A connection that has failed is no reason to delete anything.
	if len(a.controlPlanes) > 0 && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("reading the kubeconfig of cluster %q: %w", a.Name, err)
	}
	return fmt.Errorf("cluster %q has no kubeconfig: %w; if it is not still being created, delete it and create it again",
		a.Name, err)
}

func (a *adminAccess) checkUnexpired() error {
	// A kubeconfig that has no certificate is refused later, or has credentials of another kind.
	if parsed, err := certs.Parse(a.admin); err == nil && time.Now().After(parsed.NotAfter) {
		return fmt.Errorf("the admin's certificate of cluster %q %s; renew it with 'kindlike renew certs --name %[1]s'",
			a.Name, Certificate{Certificate: parsed}.ending())
	}
	return nil
}

func (a *adminAccess) pointedAt(server provider.APIServer) ([]byte, error) {
	entries, err := kubeconfig.FromAdmin(a.admin, a.Name, "https://"+server.Address)
	if err != nil {
		return nil, fmt.Errorf("%s of cluster %q is damaged: %w", distro.AdminKubeconfig, a.Name, err)
	}
	if server.NotInCertificate {
		return kubeconfig.WithAnyServerName(entries)
	}
	return entries, nil
}

// candidates returns a kubeconfig for each of the API's addresses, the best first.
func (a *adminAccess) candidates(ctx context.Context, internal bool) (all [][]byte, err error) {
	servers, err := a.provider.APIServers(ctx, a.controlPlanes[0], a.port, internal)
	if err != nil {
		return nil, err
	}
	for _, server := range servers {
		entries, err := a.pointedAt(server)
		if err != nil {
			return nil, err
		}
		all = append(all, entries)
	}
	return all, nil
}

// firstReachable falls back to the first candidate.
func firstReachable(ctx context.Context, candidates [][]byte) (entries []byte, server string, reachable bool) {
	for i, candidate := range candidates {
		url, reachable := kubeconfig.Reachable(ctx, candidate)
		if reachable {
			return candidate, url, true
		}
		if i == 0 {
			server = url
		}
	}
	return candidates[0], server, false
}

func (c *Cluster) warnUnreachable(server string) {
	if !c.capabilities.PublishesAPI {
		c.Report.Notef("Warning: the API cannot be reached from here. Run 'kindlike tunnel --name %s' while you use it.",
			c.Name)
		return
	}
	c.Report.Notef("Warning: the API is published at %s on the engine's host, and cannot be reached from here. "+
		"Forward that port, use 'kindlike get kubeconfig --internal' on the engine's network, "+
		"or run kubectl through 'kindlike exec'.", server)
}

// Kubeconfig returns an administrator's. With internal, it is for a client on the machines' own network.
func (c *Cluster) Kubeconfig(ctx context.Context, internal bool) ([]byte, error) {
	access, err := c.adminAccess(ctx)
	if err != nil {
		return nil, err
	}
	candidates, err := access.candidates(ctx, internal)
	if err != nil {
		return nil, err
	}
	// A published address is right also while the cluster is stopped.
	if internal || c.capabilities.PublishesAPI {
		return candidates[0], nil
	}
	entries, server, reachable := firstReachable(ctx, candidates)
	if !reachable {
		c.warnUnreachable(server)
	}
	return entries, nil
}

// mergeKubeconfig adds a cluster that is up to the user's file.
func (c *Cluster) mergeKubeconfig(ctx context.Context, path string) (Access, error) {
	defer c.Timeline.Begin("Writing the kubeconfig")()
	access, err := c.adminAccess(ctx)
	if err != nil {
		return Access{}, err
	}
	candidates, err := access.candidates(ctx, false)
	if err != nil {
		return Access{}, err
	}
	// A tunnel that is open goes on being used.
	if tunnelled, err := kubeconfig.WithServerFrom(path, candidates[0]); err == nil && !c.capabilities.PublishesAPI {
		candidates = append(candidates, tunnelled)
	}
	entries, server, reachable := firstReachable(ctx, candidates)
	if !reachable {
		c.warnUnreachable(server)
	}
	return Access{Server: server, Infrastructure: access.infra}, kubeconfig.Merge(ctx, path, entries)
}

// followPublishedPort keeps the kubeconfig working when the API has been published on another port.
func (c *Cluster) followPublishedPort(ctx context.Context) error {
	if !c.capabilities.PublishesAPI {
		return nil
	}
	return c.Effect(func() error {
		entries, err := c.Kubeconfig(ctx, false)
		if err != nil {
			return err
		}
		return kubeconfig.FollowPort(ctx, entries)
	})
}
