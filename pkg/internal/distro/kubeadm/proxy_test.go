package kubeadm

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// hostWithEnviron notes its commands.
type hostWithEnviron struct {
	node.Absent
	environ  string
	commands []string
}

func (h *hostWithEnviron) Run(_ context.Context, command node.Command) error {
	h.commands = append(h.commands, strings.Join(command.Args, " "))
	_, err := io.WriteString(command.Stdout, h.environ)
	return err
}

func TestKubeadmDoesNotGetTheCredentialsOfAHostsProxy(t *testing.T) {
	for environ, prefix := range map[string]string{
		"A=me:pw@a\x00HTTP_PROXY=http://open\x00":                       "",
		"all_Proxy=me:pw@a:1\x00HTTPS_PROXY=http://me:p@w@b\x00A=b\x00": "env HTTPS_PROXY=http://b all_Proxy=a:1 ",
	} {
		host := &hostWithEnviron{environ: environ}
		proxied := &proxiedHost{Node: host}
		for _, command := range []string{"true", "kubeadm join", "env A=b kubeadm init"} {
			if err := node.Exec(t.Context(), proxied, strings.Fields(command)...); err != nil {
				t.Fatal(err)
			}
		}
		want := []string{"true", "cat /proc/self/environ", prefix + "kubeadm join", prefix + "env A=b kubeadm init"}
		if !slices.Equal(host.commands, want) {
			t.Errorf("got %q, want %q", host.commands, want)
		}
	}
}
