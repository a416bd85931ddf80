package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
)

func TestParseSSH(t *testing.T) {
	for text, want := range map[string]config.SSH{
		"box": {Host: "box"}, "ops@box:2222": {User: "ops", Host: "box", Port: 2222},
		"a@corp@box":  {User: "a@corp", Host: "box"},
		"2001:db8::1": {Host: "2001:db8::1"}, "[2001:db8::1]:22": {Host: "2001:db8::1", Port: 22},
		"": {}, "-oProxyCommand=x": {}, "box:0": {}, "box:ssh": {}, "$(id)@box": {}, "a b": {},
	} {
		if got, err := config.ParseSSH(text); (err != nil) != (want == config.SSH{}) || (err == nil && got != want) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestAHostImpliesTheProvider(t *testing.T) {
	var c config.Cluster
	err := c.AddHost(config.Worker, "ops@box")
	if err != nil || c.Provider != config.SSHProvider || c.Nodes[0].Role != config.Worker || c.Nodes[0].SSH.User != "ops" {
		t.Errorf("got %+v, %v", c, err)
	}
	if err := c.AddHost(config.Worker, "a b"); err == nil || len(c.Nodes) != 1 {
		t.Errorf("got %+v, %v", c.Nodes, err)
	}
}

func mountAt(path string) string {
	return "nodes: [{extraMounts: [{hostPath: a, containerPath: " + path + "}]}]"
}

func TestFieldsAreRefusedByName(t *testing.T) {
	for text, want := range map[string]string{
		"nodes: [{ssh: {host: a}}]":         "nodes[0].ssh: is only for the provider ssh",
		"provider: ssh\nloadBalancer: true": "loadBalancer: is only for the provider docker",
		"registryPort: 70000":               "registryPort: 70000 is not a port",

		"registryPort: 80\nnodes: [{extraPortMappings: [{containerPort: 1, hostPort: 80}]}]": "registryPort",

		"networking: {encryption: wireguard}": "networking.encryption: is only for the provider ssh",
		"networking: {encryption: ipsec}":     "networking.encryption:",

		"networking: {encryption: wireguard, disableDefaultCNI: true}": "which disableDefaultCNI leaves out",

		"registryPort: 80\n" + mountAt("/etc/containerd/certs.d"):            "tells containerd of the local registry",
		"registries: [{name: a.example}]\n" + mountAt("/var/lib"):            "covers a file that registries is written to",
		"containerdConfigPatches: ['a = 1']\n" + mountAt("/etc/containerd/"): "would overwrite your file",

		"images: [App]":            "images[0]:",
		"manifests: ['ftp://a/b']": "manifests[0]: is not a URL",
		"provider: ssh":            "nodes[0].ssh.host: is missing",
		"provider: ssh\nnodes: [{image: a, ssh: {host: a}}]":             "nodes[0].image: is only for the provider docker",
		"provider: ssh\nnodes: [{ssh: {host: 'a:22'}}]":                  "has a port in it",
		"provider: ssh\nnodes: [{address: 127.0.0.1, ssh: {host: a}}]":   "nodes[0].address:",
		"provider: ssh\ncontrolPlaneEndpoint: lb":                        "is not a host and a port",
		"nodes: [{env: {'A B': c}}]":                                     "is not an environment variable",
		"registries: [{name: '../etc'}]":                                 "is not a registry's name",
		"registries: [{name: a.example, mirrors: ['https://u:p@b']}]":    "is not a URL without a password",
		"registries: [{name: a.example, credentialsEnv: 'user:secret'}]": "give the name, and not the credentials",
	} {
		desired, err := config.Parse(strings.NewReader("kind: Cluster\napiVersion: kindlike/v1alpha1\n"+text), "c.yaml")
		if err == nil {
			err = desired.Validate()
		}
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%s: got %s", text, got)
		}
	}
}
