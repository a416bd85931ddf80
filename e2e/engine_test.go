//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/internal/fence"
)

// docker looks at the engine by other means than the product's.
func docker(args ...string) string {
	GinkgoHelper()
	return host("docker", args...)
}

func host(binary string, args ...string) string {
	GinkgoHelper()
	var stderr strings.Builder
	command := exec.Command(binary, args...)
	command.Stderr = &stderr
	output, err := command.Output()
	Expect(err).NotTo(HaveOccurred(), "%s %q: %s", binary, args, &stderr)
	return strings.TrimSpace(string(output))
}

func inspect(format string, names ...string) string {
	GinkgoHelper()
	return docker(append([]string{"inspect", "--format", format}, names...)...)
}

// networksNamed lists the networks whose names match any of the patterns.
func networksNamed(patterns ...string) []string {
	args := []string{"network", "ls", "--format", "{{.Name}}"}
	for _, pattern := range patterns {
		args = append(args, "--filter", "name="+pattern)
	}
	return strings.Fields(docker(args...))
}

func containersOf(cluster string) []string {
	label := "label=io.x-k8s.kind.cluster=" + cluster
	return strings.Fields(docker("ps", "--all", "--format", "{{.Names}}", "--filter", label))
}

func removeContainers(names []string) {
	if len(names) > 0 {
		docker(append([]string{"rm", "--force", "--volumes"}, names...)...)
	}
}

// inventory lists what a run could leave behind on the engine.
func inventory() []string {
	return strings.Fields(docker("ps", "--all", "--format", "{{.Names}}") + " " + docker("volume", "ls", "--quiet") + " " +
		docker("network", "ls", "--format", "{{.Name}}") + " " + docker("images", "--format", "{{.Repository}}:{{.Tag}}"))
}

// removeLeftovers also clears up after a suite that was killed.
func removeLeftovers() {
	removeContainers(strings.Fields(docker("ps", "--all", "--quiet", "--filter", "name=^"+prefix+"-")))
	for _, name := range networksNamed("^" + prefix + "-") {
		removeNetwork(name)
	}
	for name := range strings.FieldsSeq(docker("images", "--format", "{{.Repository}}:{{.Tag}}", prefix+"/*")) {
		docker("rmi", name)
	}
}

// newNetwork makes a fenced network. Without a named subnet it is like the one that kind makes.
func newNetwork(name string, namedSubnet bool, options ...string) string {
	name = prefix + "-" + name
	docker("network", "create", name)
	if namedSubnet {
		subnet := subnetOf(name)
		docker("network", "rm", name)
		ipv6 := fmt.Sprintf("fd00:e2e:%x::/64", crc32.ChecksumIEEE([]byte(name))&0xffff)
		docker(append([]string{"network", "create", "--subnet", subnet, "--ipv6", "--subnet", ipv6, name}, options...)...)
	}
	setFence(name, true)
	return name
}

func removeNetwork(name string) {
	setFence(name, false)
	docker("network", "rm", name)
}

func subnetOf(network string) string {
	const format = "{{range .IPAM.Config}}{{.Subnet}} {{end}}"
	subnets := strings.Fields(docker("network", "inspect", "--format", format, network))
	return subnets[slices.IndexFunc(subnets, func(subnet string) bool { return !strings.Contains(subnet, ":") })]
}

func setFence(network string, up bool) {
	Expect(fence.Set(docker("network", "inspect", "--format", "{{.Id}}", network), up)).To(Succeed())
}

// variantImage returns the node image with one binary replaced by a script.
func variantImage(name, binary, script string) string {
	return imageWithFile(name, binary, "#!/bin/sh\n"+script+"\n", 0o755)
}

// imageWithFile returns the node image with one file replaced.
func imageWithFile(name, path, content string, mode os.FileMode) string {
	file := filepath.Join(GinkgoT().TempDir(), "file")
	Expect(os.WriteFile(file, []byte(content), mode)).To(Succeed())
	container := docker("create", "--name", prefix+"-variant", "--network", "none", suite.nodeImage)
	defer removeContainers([]string{container})
	docker("cp", file, container+":"+path)
	image := prefix + "/" + name + ":latest"
	docker("commit", container, image)
	DeferCleanup(func() { docker("rmi", "--force", image) })
	return image
}

func engineSocket() string {
	address := docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
	Expect(address).To(HavePrefix("unix://"), "the suite needs an engine on this machine")
	return strings.TrimPrefix(address, "unix://")
}

// gatedEngine serves the real engine on a new socket, and returns the DOCKER_HOST setting for it.
// Like an authorization plugin, gate sees each request first, and refuses it by returning a reason.
func gatedEngine(mode os.FileMode, gate func(path string, body []byte) (refusal string)) string {
	upstream := engineSocket()
	proxy := &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "engine" },
		FlushInterval: -1,
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "unix", upstream)
		}},
	}
	socket := filepath.Join(sharedTempDir(), "engine.sock")
	listener, err := net.Listen("unix", socket)
	Expect(err).NotTo(HaveOccurred())
	Expect(os.Chmod(socket, mode)).To(Succeed())
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer GinkgoRecover()
		var body []byte
		if r.Header.Get("Content-Type") == "application/json" {
			body, _ = io.ReadAll(r.Body) // The engine refuses a request that is cut short.
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		if refusal := gate(r.URL.Path, body); refusal != "" {
			http.Error(w, refusal, http.StatusForbidden)
			return
		}
		proxy.ServeHTTP(w, r)
	})
	serve(listener, handler)
	return "DOCKER_HOST=unix://" + socket
}

func allowAll(string, []byte) string { return "" }

// serve answers HTTP requests until the spec ends, and returns the listener's address.
func serve(listener net.Listener, handler http.Handler) string {
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	DeferCleanup(server.Close)
	return listener.Addr().String()
}

func listenOn(host string) net.Listener { return must(net.Listen("tcp", host+":0")) }

// gatewayOf returns this machine's own address in a container network's subnet.
func gatewayOf(subnet string) string { return netip.MustParsePrefix(subnet).Addr().Next().String() }
