//go:build e2e

package e2e

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

// Every secret that a spec chooses has this in it.
const planted = "plantedsecret"

const (
	proxyLogin   = "me:" + planted + "-proxy"
	pullLogin    = "puller:" + planted + "-registry"
	proxiedImage = "behind.invalid/app:1"
	// The volume's marker is put together in the pod, whose spec a kubelet may log.
	volumeMarker = `"$(printf %s%s planted secret)-volume"`
)

// serveProxy returns the address of a proxy that needs proxyLogin. It forwards nothing: it answers for
// proxiedImage's registry itself, which needs pullLogin and has no other way to it.
func serveProxy(host string) string {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	direct := httptest.NewServer(images)
	defer direct.Close()
	tag := must(name.ParseReference(direct.Listener.Addr().String()+"/app:1", name.Insecure))
	Expect(remote.Write(tag, imageSaying("through the proxy"))).To(Succeed())

	basic := func(login string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(login)) }
	proxy := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Proxy-Authorization") != basic(proxyLogin):
			w.WriteHeader(http.StatusProxyAuthRequired)
		case r.Host != "behind.invalid":
			w.WriteHeader(http.StatusForbidden)
		case r.Header.Get("Authorization") != basic(pullLogin):
			w.Header().Set("WWW-Authenticate", `Basic realm="behind"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			images.ServeHTTP(w, r)
		}
	})
	return serve(listenOn(host), proxy)
}

// audit runs commands on a cluster that is full of secrets, and keeps all that they show.
type audit struct {
	testCluster
	proxy, config        string
	controlPlane, worker string
	markers              []string
	shown                map[string]string
}

// newAudit takes what a control plane and a worker need beside their env, and what that needs beside a marker.
func newAudit(c testCluster, proxy, settings, moreEnv string, nodes [2]string) *audit {
	manifests := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/there" {
			http.NotFound(w, r)
			return
		}
		_, _ = io.WriteString(w, "{apiVersion: v1, kind: Namespace, metadata: {name: fetched}}")
	}))
	DeferCleanup(manifests.Close)
	a := &audit{
		testCluster: c, proxy: proxy, controlPlane: c.name + "-control-plane", worker: c.name + "-worker",
		markers: []string{planted, "PRIVATE KEY", "LS0tLS1CRUdJT"}, shown: map[string]string{},
	}
	a.config = c.configWith(
		fmt.Sprintf("{env: {OWN: %s-control-plane%s}, %s}", planted, moreEnv, nodes[0]),
		fmt.Sprintf("{env: {OWN: %s-worker%s}, role: worker, %s}", planted, moreEnv, nodes[1]),
	) + settings + fmt.Sprintf(`manifests: ["%s/there?token=%s-query"]
registries: [{name: behind.invalid, plainHTTP: true, credentialsFile: %q}]
containerdConfigPatches:
- |
  [plugins."io.containerd.grpc.v1.cri".registry.configs."other.invalid".auth]
    username = "me"
    password = "%[2]s-patch"
`, manifests.URL, planted, c.write("login", pullLogin))
	return a
}

func (a *audit) note(source, text string) { a.shown[source] += text }

// loudly runs a command at the highest verbosity, with the config on its standard input.
func (a *audit) loudly(u user, args ...string) result {
	GinkgoHelper()
	if u.stdin == "" {
		u = u.typing(a.config)
	}
	r := u.with("KIND_CLUSTER_NAME=" + a.name).run(append([]string{"-v", "3"}, args...)...)
	a.note(strings.Join(args, " "), r.Stdout+r.Stderr)
	return r
}

func (a *audit) succeed(commands ...string) {
	GinkgoHelper()
	for _, command := range commands {
		r := a.loudly(a.user, strings.Fields(command)...)
		Expect(r.Status).To(BeZero(), "%s: %s", command, r.Stderr)
	}
}

// expectNothingShown checks what has been shown since it was last called.
func (a *audit) expectNothingShown() {
	GinkgoHelper()
	var leaks []string
	for source, text := range a.shown {
		for line := range strings.Lines(text) {
			if slices.ContainsFunc(a.markers, func(marker string) bool { return strings.Contains(line, marker) }) {
				leaks = append(leaks, fmt.Sprintf("%s: %.300s", source, line))
			}
		}
	}
	Expect(a.shown).NotTo(BeEmpty())
	clear(a.shown)
	Expect(leaks).To(BeEmpty())
}

// auditSpecs are the same for both providers. setUp returns the flags with which a third node is made.
func auditSpecs(setUp func() (*audit, string), ownCommands func(*audit)) {
	var (
		a         *audit
		k         api
		thirdNode string
	)
	BeforeAll(func() {
		a, thirdNode = setUp()
		a.succeed("create cluster --config - --dry-run --accept-new-host-keys", "create cluster --config -")
		// From here on, nodes can get the proxy only from their siblings.
		a.user, k = a.with("HTTP_PROXY=", "HTTPS_PROXY="), a.api(a.name)
		made := strings.Fields(a.onNode(a.controlPlane, `cd /etc/kubernetes/pki
			sed -sn 2p ca.key sa.key etcd/ca.key front-proxy-ca.key
			cat /kind/kubeadm.conf /etc/kindlike/kubeadm.conf 2>/dev/null | sed -n 's/^ *token: .*\.//p'`))
		Expect(made).To(HaveLen(5))
		a.markers = append(a.markers, made...)
	})

	It("are not shown by create, nor in pod specs, nor on nodes that do not need them", func(ctx SpecContext) {
		Expect(a.shown["create cluster --config -"]).To(containAll("kubeadm config:", "ran tar", "[certs]"))
		pods := string(must(json.Marshal(must(k.Pods("").List(ctx, metav1.ListOptions{})))))
		Expect(strings.Contains(pods, `"HTTPS_PROXY","value":"http://`+a.proxy)).To(BeTrue(), "pods still learn of the proxy")
		a.note("pods", pods)
		a.note("static pods", a.onNode(a.controlPlane, "cat /etc/kubernetes/manifests/*"))
		a.expectNothingShown()

		holders := "grep -rlsF %s-%s /etc /kind /var/lib/kubelet || true"
		Expect(a.onNode(a.controlPlane, fmt.Sprintf(holders, planted, "control-plane"))).To(Equal("/etc/kindlike/env"))
		Expect(a.onNode(a.worker, fmt.Sprintf(holders, planted, "control-plane"))).To(BeEmpty())
		Expect(a.onNode(a.controlPlane, fmt.Sprintf(holders, planted, "worker"))).To(BeEmpty())
	})

	It("are not shown by commands that look, load or fail", func() {
		a.write("image.tar", dockerArchive("example.invalid/loaded:1", imageSaying("loaded")))
		a.succeed("status", "status -o json", "get clusters -o json", "get nodes -o json", "export kubeconfig", "version",
			"apply --config - --dry-run", "apply --config -", "load image-archive image.tar", "exec "+a.worker+" -- true")
		ownCommands(a)
		for change, complaint := range map[[2]string]string{
			{planted + "-worker", planted + "-changed"}: "nodes[1].env: cannot be changed",
			{"/there?", "/missing?"}:                    "404",
		} {
			failed := a.loudly(a.typing(strings.Replace(a.config, change[0], change[1], 1)), applyArgs()...)
			Expect(failed).To(failWith(complaint))
		}
		a.expectNothingShown()
	})

	It("are taken out of exported logs, whichever process has printed them", func() {
		Expect(k.outputOf(proxiedImage, a.worker)).To(Equal("through the proxy"))
		a.onNode(a.controlPlane, `cat /etc/kubernetes/pki/*.key /etc/kubernetes/admin.conf /etc/kindlike/*env \
			/etc/kindlike/*.conf /kind/*.conf \
			/etc/environment /etc/containerd/config.toml /var/lib/kubelet/config.json 2>/dev/null | systemd-cat
			until journalctl --grep `+planted+`-registry >/dev/null; do sleep 0.1; done`)
		a.succeed("export logs logs")
		logs := os.DirFS(filepath.Join(a.dir, "logs"))
		Expect(fs.WalkDir(logs, ".", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				a.note(path, string(must(fs.ReadFile(logs, path))))
			}
			return err
		})).To(Succeed())
		Expect(strings.Contains(a.shown[a.controlPlane+"/journal.log"], `OWN="[removed by kindlike]"`)).To(BeTrue())
		a.expectNothingShown()
	})

	It("are not shown while nodes come and go, and reach the new ones", Label("full"), func(ctx SpecContext) {
		k.claimVolume()
		writer := withVolume("echo " + volumeMarker + " >/data/file")
		writer.Spec.NodeSelector = map[string]string{corev1.LabelHostname: a.worker}
		k.runPod(writer)
		a.succeed("create node "+thirdNode, "delete node --yes "+a.worker)
		k.runPod(withVolume("grep -qx " + volumeMarker + " /data/file"))

		a.applyFromGo(ctx)
		Expect(a.environOf(a.worker, "kubelet")).To(ContainSubstring("OWN=" + planted + "-worker"))
		Expect(k.outputOf(proxiedImage, a.worker)).To(Equal("through the proxy"))
		a.succeed("stop node "+a.worker, "start node "+a.worker, "start cluster", "stop cluster", "delete cluster --yes")
		a.expectNothingShown()
	})
}

// applyFromGo has the same user's Go code apply the config, with a logger that takes everything.
func (a *audit) applyFromGo(ctx context.Context) {
	GinkgoHelper()
	for _, setting := range a.env {
		variable, value, _ := strings.Cut(setting, "=")
		// Go reads these once for the whole suite.
		if !strings.HasSuffix(variable, "_PROXY") {
			GinkgoT().Setenv(variable, value)
		}
	}
	shown := gbytes.NewBuffer()
	manager := cluster.Manager{
		Logger:   slog.New(slog.NewJSONHandler(shown, &slog.HandlerOptions{Level: slog.Level(-100)})),
		Progress: func(event cluster.Event) { _, _ = fmt.Fprintf(shown, "%+v\n", event) },
		Timings:  func(timings []cluster.Timing) { _, _ = fmt.Fprintf(shown, "%+v\n", timings) },
	}
	desired := must(config.Parse(strings.NewReader(a.config), "config"))
	Expect(manager.Apply(ctx, desired, cluster.ApplyOptions{})).To(HaveField("Joined", ConsistOf(a.worker)))
	Expect(shown).To(gbytes.Say("ran tar"))
	a.note("the Go API", string(shown.Contents()))
}

var _ = Describe("Secrets of a cluster in containers", Ordered, ContinueOnFailure, func() {
	withProxy := func(u user, proxy string) user {
		return u.with("HTTP_PROXY="+proxyLogin+"@"+proxy, "HTTPS_PROXY=http://"+proxyLogin+"@"+proxy)
	}
	auditSpecs(func() (*audit, string) {
		proxy := serveProxy(gatewayOf(subnetOf(suite.network)))
		return newAudit(testCluster{withProxy(newUser(), proxy), clusterName("secrets")}, proxy, "", "", [2]string{}), ""
	}, func(a *audit) {
		a.note("docker inspect", docker(append([]string{"inspect"}, containersOf(a.name)...)...))
		a.succeed("exec "+a.worker+" -- env", "get registries -o json", "prune --dry-run", "build node-image",
			"forward add 0 svc/kubernetes", "forward list -o json")
		// What it finds depends on the machine.
		Expect(a.loudly(withProxy(a.user, "127.0.0.1:1"), "doctor", "-o", "json").Stdout).To(ContainSubstring("on loopback"))
	})
})

var _ = Describe("Secrets of a cluster on hosts", Label("full"), Ordered, ContinueOnFailure, func() {
	auditSpecs(func() (*audit, string) {
		l := newLab("secret")
		proxy := serveProxy(l.address(0, 1))
		var hosts []string
		for _, each := range []string{"a", "b", "c"} {
			hosts = append(hosts, l.addHost(each, bookwormImage(), 0))
			// The login and sudo get passwords of their own, and every command gets the host's proxy.
			onHost(hosts[len(hosts)-1], `rm /home/ops/.ssh/authorized_keys; printf '%s\n' "ops:$1-ssh" "root:$1-sudo" | chpasswd
				echo 'Defaults rootpw, env_file=/etc/environment' >/etc/sudoers.d/secrets
				printf '%s\n' "HTTPS_PROXY=http://$2" "NO_PROXY=$3,10.0.0.0/8,.svc" >/etc/environment`,
				planted, proxyLogin+"@"+proxy, l.subnets[0].String())
		}
		u := l.with("KINDLIKE_SSH_PASSWORD="+planted+"-ssh", "KINDLIKE_SUDO_PASSWORD="+planted+"-sudo")
		a := newAudit(testCluster{u, prefix + "-secret"}, proxy, "provider: ssh\nssh: {user: ops, proxyJump: gate}\n",
			fmt.Sprintf(", HTTP_PROXY: %q", proxyLogin+"@"+proxy),
			[2]string{"ssh: {host: " + hosts[0] + "}", "ssh: {host: " + hosts[1] + "}"})
		a.markers = append(a.markers, "open sesame")
		return a, "--accept-new-host-keys --host " + hosts[2]
	}, func(a *audit) {
		session := a.start("-v", "3", "tunnel", "--name", a.name)
		Eventually(session.Err).Should(gbytes.Say("tunnel is open"))
		ended := finish(session.Interrupt())
		a.note("tunnel", ended.Stdout+ended.Stderr)
		a.succeed("export kubeconfig")
	})
})
