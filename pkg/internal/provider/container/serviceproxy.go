package container

import (
	"context"
	"fmt"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// defineProxy has what the Service load balancer and port forwards share. Callers add the entrypoint.
func (c *clusterProvider) defineProxy(
	ctx context.Context, name, role string, token provider.ServiceAccountToken,
) (d definition, apiLB *machine, err error) {
	apiLB, networkName, err := c.apiLB(ctx)
	if err != nil {
		return d, nil, err
	}
	image, err := c.obtain(ctx, apiLB.image, &config.Cluster{})
	d = newDefinition(c.Cluster, name, role, networkName, image)
	// A create that fails removes what has its label.
	d.Labels[runLabel] = apiLB.labels[runLabel]
	d.StopSignal = "SIGTERM"
	d.Env = []string{fmt.Sprintf("%s=%s:%d", protocol.EndpointVariable, apiLB.address, apiLBPort)}
	d.host.CapAdd = []string{"NET_ADMIN"}
	d.files = append(d.files,
		tarstream.File{Path: protocol.CredentialsDir + "/ca.crt", Mode: 0o644, Data: token.CA},
		tarstream.File{Path: protocol.CredentialsDir + "/token", Mode: 0o600, Data: token.Token})
	return d, apiLB, err
}

// EnsureServiceLoadBalancer starts the proxy for the addresses that the cluster claimed when it was created.
func (c *clusterProvider) EnsureServiceLoadBalancer(ctx context.Context, token provider.ServiceAccountToken) error {
	old, err := c.withRole(ctx, serviceLBRole)
	if err != nil || (len(old) > 0 && old[0].running()) {
		return err
	}
	// One that a killed run left may lack its files.
	if err := destroyAll(ctx, old); err != nil {
		return err
	}
	d, apiLB, err := c.defineProxy(ctx, c.Cluster+"-"+serviceLBRole, serviceLBRole, token)
	if err != nil {
		return err
	}
	d.Entrypoint = append([]string{node.AgentPath, "load-balance"}, strings.Fields(apiLB.labels[poolLabel])...)
	return c.client.run(ctx, d)
}
