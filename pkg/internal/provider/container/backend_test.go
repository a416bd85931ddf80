package container

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

func TestListHasNodesAndTheAPILoadBalancer(t *testing.T) {
	m := mockCluster(t, shape{})
	must(t, m.cluster.EnsureServiceLoadBalancer(t.Context(), provider.ServiceAccountToken{}))
	must(t, m.machine(t, workerName).Stop(t.Context(), false))
	t.Setenv(engine.ChoiceVariable, engine.Docker)
	t.Setenv("DOCKER_HOST", m.cluster.client.DaemonHost())
	summary := func(name string, role config.Role, state string) provider.MachineSummary {
		return provider.MachineSummary{Name: name, Role: role, State: state, Address: m.get(name).Labels[addressLabel]}
	}
	NewWithT(t).Expect(Backend{}.List(t.Context())).To(Equal([]provider.Summary{{
		Name: "c", Provider: config.DockerProvider, Machines: []provider.MachineSummary{
			summary(controlPlaneName, config.ControlPlane, "running"),
			summary(lbName, provider.LoadBalancerRole, "running"),
			summary(workerName, config.Worker, "exited"),
		},
	}}))
}

func TestAPIServersPreferTheAPILoadBalancer(t *testing.T) {
	g := NewWithT(t)
	m := mockCluster(t, shape{})
	infra := m.discover(t)
	servers := func(internal bool) ([]provider.APIServer, error) {
		return m.cluster.APIServers(t.Context(), infra.Machines[0], apiLBPort, internal)
	}
	published := m.get(lbName).HostConfig.PortBindings[apiPort][0].HostPort
	g.Expect(servers(false)).To(ConsistOf(provider.APIServer{Address: "127.0.0.1:" + published}))
	g.Expect(servers(true)).To(ConsistOf(provider.APIServer{Address: lbName + ":6443"}))

	must(t, infra.LoadBalancer.Destroy(t.Context()))
	g.Expect(servers(true)).To(ConsistOf(provider.APIServer{Address: controlPlaneName + ":6443"}))
}

func TestServiceProxiesArePrunedOnlyOnceTheyAreOrphaned(t *testing.T) {
	g := NewWithT(t)
	m := mockCluster(t, shape{})
	must(t, m.cluster.EnsureServiceLoadBalancer(t.Context(), provider.ServiceAccountToken{}))
	g.Expect(m.cluster.client.leftovers(t.Context())).To(BeEmpty())
	infra := m.discover(t)
	for _, each := range append(infra.Machines, *infra.LoadBalancer) {
		must(t, each.Destroy(t.Context()))
	}
	g.Expect(m.cluster.client.leftovers(t.Context())).To(ConsistOf(HaveField("Name", "c-service-load-balancer")))
}
