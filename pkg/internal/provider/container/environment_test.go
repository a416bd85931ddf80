package container

import (
	"context"
	"io/fs"
	"net/netip"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// nodeWithFiles is a node that has only the files that it was made with.
type nodeWithFiles struct {
	node.Absent
	files []tarstream.File
}

func (n nodeWithFiles) ReadFile(_ context.Context, path string) ([]byte, error) {
	for _, file := range n.files {
		if file.Path == path {
			return file.Data, nil
		}
	}
	return nil, fs.ErrNotExist
}

func TestAProxysCredentialsReachTheServicesAndNotTheContainer(t *testing.T) {
	const http, https = "me:hunter2@a.example:1", "http://me:hunter%402@b.example:2"
	g := NewWithT(t)
	setProxies := func(http, https string) {
		t.Setenv("HTTP_PROXY", http)
		t.Setenv("HTTPS_PROXY", https)
		for _, name := range []string{"http_proxy", "https_proxy"} {
			t.Setenv(name, "")
		}
	}
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	b := &batch{
		Request: provider.Request{Config: &config.Cluster{}},
		cluster: &clusterProvider{client: engineClient{&engine.Engine{}}},
		shared:  sharedNetwork{subnet: netip.MustParsePrefix("192.0.2.0/24")},
	}
	joinBeside := func(own []string, files []tarstream.File) environment {
		inherited, err := environmentOf(t.Context(), nodeWithFiles{files: files}, own)
		g.Expect(err).NotTo(HaveOccurred())
		return b.nodeEnvironment(inherited)
	}

	setProxies(http, https)
	first := b.nodeEnvironment(nil)
	setProxies("", "")
	for name, env := range map[string]environment{
		"the first node":                    first,
		"its sibling":                       joinBeside(first.public, first.files(config.Node{})),
		"the sibling of an older version's": joinBeside([]string{"HTTP_PROXY=" + http, "HTTPS_PROXY=" + https}, nil),
	} {
		g.Expect(env.public).To(ContainElements("HTTP_PROXY=a.example:1", "https_proxy=http://b.example:2"), name)
		g.Expect(strings.Join(env.public, " ")).NotTo(ContainSubstring("hunter"), name)
		files := env.files(config.Node{Env: map[string]string{"A": "b"}})
		g.Expect(files[0]).To(And(HaveField("Path", nodefiles.ProxyPath), HaveField("Mode", fs.FileMode(0o600))), name)
		g.Expect(string(files[0].Data)).To(ContainSubstring(`HTTP_PROXY="`+http), name)
		g.Expect(string(files[0].Data)).To(ContainSubstring(`https_proxy="`+https), name)
		g.Expect(files[2].Path).To(ContainSubstring("containerd.service.d"), name)
		inOrder := nodefiles.ProxyPath + "\nEnvironmentFile=" + nodefiles.EnvPath + "\n"
		g.Expect(string(files[2].Data)).To(HaveSuffix(inOrder), name)
	}

	setProxies("", "http://open.example:3")
	g.Expect(joinBeside(first.public, first.files(config.Node{})).files(config.Node{})).To(BeEmpty(),
		"one proxy's credentials must not go to another")
}
