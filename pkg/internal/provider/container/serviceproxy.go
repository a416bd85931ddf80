package container

import (
	"context"
	"fmt"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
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
