package rewind

import (
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

// installAddon makes an add-on's Deployment and Secret. Only the Secret has no label, as if it were encrypted.
func installAddon(c *cluster, owner string) {
	c.deploy("kube-system/metrics-server")
	for key := range c.set {
		if strings.Contains(key, "/metrics-server") {
			edit(c, key, func(o apiObject) { o.SetLabels(map[string]string{kube.AddonLabel: "metrics"}) })
		}
	}
	c.create("secrets/kube-system/kindlike-metrics-server", &corev1.Secret{Data: map[string][]byte{"key": []byte(owner)}})
}

func TestAResetKeepsAnAddonsPodsAndNotThoseOfAUsersOwnInstall(t *testing.T) {
	c := newCluster()
	installAddon(c, "ours")
	c.deploy("kube-system/traefik")
	expect(t, "the change", summary(c.reset(&Rewind{Target: c.saved()})), "-pods/kube-system/traefik-v1")
}

func TestACloneTakesNothingOfAnAddonThatCameAfterTheCreate(t *testing.T) {
	_, target, _ := cloned(t, func(c *cluster) { installAddon(c, "theirs") })
	for key := range target {
		if strings.Contains(key, "metrics-server") {
			t.Errorf("the clone has %s", key)
		}
	}
}

func TestACloneKeepsItsOwnAddonWhateverApplyHasDoneToTheOriginals(t *testing.T) {
	remove := func(c *cluster) {
		maps.DeleteFunc(c.set, func(key string, _ *objects.Object) bool { return strings.Contains(key, "metrics-server") })
	}
	for name, change := range map[string]func(*cluster){
		"removed":     remove,
		"added again": func(c *cluster) { remove(c); installAddon(c, "later") },
	} {
		theirs, ours := pristine("theirs"), pristine("new")
		installAddon(theirs, "theirs")
		installAddon(ours, "ours")
		clone := Clone{Theirs: theirs.saved(), Ours: ours.set}
		change(theirs)
		clone.Saved = theirs.saved()
		target, _, err := clone.Target()
		expect(t, name+": the error", err, nil)
		for key, o := range ours.set {
			if strings.Contains(key, "metrics-server") && target[key] != o {
				t.Errorf("%s: the clone has lost its %s", name, key)
			}
		}
	}
}

func TestACloneWithoutAnAddonGetsTheDefinitionsOfTheUsersObjects(t *testing.T) {
	const definition = objects.CRDs + "/httproutes.gateway.networking.k8s.io"
	theirs := pristine("theirs")
	theirs.createCustom(definition, "{}")
	target, _, err := Clone{Theirs: theirs.saved(), Saved: theirs.saved(), Ours: pristine("new").set}.Target()
	expect(t, "the error", err, nil)
	expect(t, "whether it has the definition", target[definition] != nil, true)
}
