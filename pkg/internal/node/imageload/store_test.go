package imageload

import "testing"

func TestLoadedImagesArePinnedOnHostsUnlessTheNameIsTheHosts(t *testing.T) {
	host, container := &store{pin: true, foreign: []string{"theirs"}}, &store{}
	for _, test := range []struct {
		in         *store
		name, want string
	}{{host, "ours", "pinned"}, {host, "theirs", ""}, {container, "ours", ""}} {
		if got := test.in.labels(test.name, "id")["io.cri-containerd.pinned"]; got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}
