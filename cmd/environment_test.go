package cmd

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kindlike/kindlike/pkg/config"
)

func TestPortsGoToTheFirstControlPlaneAndVolumesToAll(t *testing.T) {
	desired := &config.Cluster{Nodes: []config.Node{{Role: config.Worker}, {}}}
	flags := environmentFlags{
		ports:   []string{"8080:80", "[::1]:53:30053/UDP"},
		volumes: []string{"a:b c:/data:ro", "~/x:/x"},
	}
	if err := flags.applyTo(desired); err != nil {
		t.Fatal(err)
	}
	mounts := []config.Mount{
		{HostPath: "a:b c", ContainerPath: "/data", ReadOnly: true}, {HostPath: "~/x", ContainerPath: "/x"},
	}
	ports := []config.PortMapping{
		{HostPort: 8080, ContainerPort: 80, ListenAddress: "127.0.0.1", Protocol: config.TCP},
		{HostPort: 53, ContainerPort: 30053, ListenAddress: "::1", Protocol: config.UDP},
	}
	want := []config.Node{{Role: config.Worker, ExtraMounts: mounts}, {ExtraMounts: mounts, ExtraPortMappings: ports}}
	if diff := cmp.Diff(want, desired.Nodes); diff != "" {
		t.Error(diff)
	}
}
