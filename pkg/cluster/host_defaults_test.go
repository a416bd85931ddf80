package cluster_test

import (
	"strings"
	"testing"
)

func TestSettingsThatSuitContainersStayOffHosts(t *testing.T) {
	for name, test := range map[string]struct {
		config string
		// Only containers get the first, and only hosts the second. No host's config has a word of the third.
		containers, hosts, neverOnHosts []string
	}{
		"kubeadm": {
			containers: []string{
				"evictionHard: imagefs.available: 0% nodefs.available: 0% nodefs.inodesFree: 0% ",
				"imageGCHighThresholdPercent: 100",
				"leader-elect-lease-duration value: 45s", `enable-hostpath-provisioner value: "true"`,
			},
			neverOnHosts: []string{"eviction", "imageGC", "leader-elect", "hostpath"},
		},
		"kubeadm with IPv6": {
			config:     "networking: {ipFamily: ipv6}\n",
			containers: []string{"healthzBindAddress: '::'", "bind-address value: '::'"},
		},
		"k0s": {
			config: "distro: k0s\n",
			containers: []string{
				"evictionHard: imagefs.available: 0% nodefs.available: 0% nodefs.inodesFree: 0% ",
				"imageGCHighThresholdPercent: 100",
				"leader-elect-lease-duration: 45s",
			},
			neverOnHosts: []string{"eviction", "imageGC", "leader-elect", "hostpath"},
		},
		"k3s": {
			config: "distro: k3s\n",
			containers: []string{
				"eviction-hard=imagefs.available<0%,nodefs.available<0%,nodefs.inodesFree<0% ", "image-gc-high-threshold=100",
				"leader-elect-lease-duration=45s",
			},
			hosts: []string{
				"eviction-hard=imagefs.available<15%,imagefs.inodesFree<5%,memory.available<100Mi," +
					"nodefs.available<10%,nodefs.inodesFree<5% ",
				"eviction-minimum-reclaim=imagefs.available=0,nodefs.available=0 ",
			},
			neverOnHosts: []string{"image-gc", "leader-elect", "hostpath", "null"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			render := func(provider string) string {
				plan, err := planOf(t, "kind: Cluster\napiVersion: kindlike/v1alpha1\n"+test.config+provider, "")
				if err != nil {
					t.Fatal(err)
				}
				return strings.Join(strings.Fields(plan.Nodes[0].DistroConfig), " ")
			}
			expect := func(config string, want bool, parts []string) {
				for _, part := range parts {
					if strings.Contains(config, part) != want {
						t.Errorf("want %q to be there: %v, in:\n%s", part, want, config)
					}
				}
			}
			inContainers, onHosts := render(""), render("provider: ssh\nnodes: [{ssh: {host: a}}]")
			expect(inContainers, true, test.containers)
			expect(inContainers, false, test.hosts)
			expect(onHosts, true, test.hosts)
			expect(onHosts, false, test.containers)
			expect(onHosts, false, test.neverOnHosts)
		})
	}
}
