package k3s

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// The stand-in records what the driver does, and refuses what k3s's source says that k3s would. It shows
// that the driver keeps that contract as we have read it, and not that a real k3s works.
//
// The rules are from these files of k3s, as of v1.35.0: pkg/cli/cmds/{server,agent}.go and pkg/configfilearg (keys),
// pkg/clientaccess/token.go, pkg/cluster/bootstrap.go and pkg/etcd/etcd.go (joins), pkg/nodepassword,
// pkg/cli/server/server.go and pkg/agent/run.go (readiness, the embedded registry), and pkg/daemons/control/server.go
// (leases). pkg/cloudprovider/instances.go is of an earlier release.

// criticalKeys must be equal on all servers.
var criticalKeys = strings.Fields(`
	cluster-cidr cluster-dns cluster-domain disable disable-cloud-controller disable-helm-controller
	disable-network-policy egress-selector-mode embedded-registry flannel-backend flannel-external-ip
	flannel-ipv6-masq secrets-encryption secrets-encryption-provider service-cidr supervisor-metrics`)

var (
	passwordKeys   = map[string]string{"server": "token", "node": "agent-token"}
	fullToken      = regexp.MustCompile(`^K10([0-9a-f]{64})::(server|node):(.+)$`)
	bootstrapToken = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
)

// fleet is the machines, and the cluster that they make.
type fleet struct {
	t  *testing.T
	mu sync.Mutex

	machines []*machine
	initNode *machine
	// learner is a server that has joined, and has not yet been seen ready.
	learner *machine
	events  []string
	nodes   map[string]*corev1.Node
	// passwords are by the node's name. A machine stands for its own.
	passwords map[string]*machine
}

type machine struct {
	*fleet
	name, address, version string
	files                  map[string][]byte
	commands               []string
	config                 patch.Object
	// refusal is why k3s keeps exiting.
	refusal error
	// hangs, if set, keeps k3s from starting, and is called once the driver is waiting for it.
	hangs  func()
	serves bool
	api    string
}

func (m *machine) Name() string { return m.name }

func (m *machine) ReadFile(_ context.Context, name string) ([]byte, error) {
	if strings.Contains(name, "/manifests/") {
		stem := strings.TrimSuffix(path.Base(name), ".yaml")
		return []byte("{apiVersion: v1, kind: Namespace, metadata: {name: " + stem + "}}"), nil
	}
	return nil, fs.ErrNotExist
}

func (m *machine) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, other := range m.machines {
		if other.serves && (address == other.address+":6443" || (other == m && address == "localhost:6443")) {
			return new(net.Dialer).DialContext(ctx, network, other.api)
		}
	}
	return nil, errors.New("connection refused")
}

func (m *machine) Run(_ context.Context, c node.Command) error {
	var input []byte
	if c.Stdin != nil {
		input, _ = io.ReadAll(c.Stdin)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	line := strings.Join(c.Args, " ")
	m.commands = append(m.commands, line)
	switch last := c.Args[len(c.Args)-1]; {
	case strings.HasPrefix(line, "tar --extract"):
		return m.extract(input)
	case strings.HasPrefix(line, "tar --create"):
		return m.archive(c.Stdout, c.Args[5], c.Args[7:])
	case strings.Contains(line, resolverScript):
		return m.runOnFiles(c)
	case last == "--version":
		_, _ = fmt.Fprintf(c.Stdout, "k3s version %s (0123abcd)\ngo version go1.24\n", m.version)
	case strings.Contains(line, "NRestarts") && m.hangs != nil:
		m.hangs()
	case strings.Contains(line, "NRestarts") && m.refusal != nil:
		_, _ = fmt.Fprintln(c.Stdout, 9)
	case c.Args[0] == "journalctl" && m.refusal != nil:
		_, _ = fmt.Fprintf(c.Stdout, "level=fatal msg=%q\n", m.refusal)
	case c.Args[0] == "systemctl" && (c.Args[1] == "start" || c.Args[1] == "enable"):
		if !slices.Contains(c.Args, "--no-block") {
			m.t.Errorf("%s: %q blocks for ever without a quorum", m.name, line)
		}
		if m.hangs == nil {
			m.refusal = m.boot(string(m.files["/etc/systemd/system/"+last]))
		}
	}
	return nil
}

// runOnFiles runs a script whose arguments are files of the machine's, and which prints the name of one.
func (m *machine) runOnFiles(c node.Command) error {
	root, args := m.t.TempDir(), slices.Clone(c.Args[1:4])
	for _, name := range c.Args[4:] {
		args = append(args, root+name)
		err := errors.Join(os.MkdirAll(path.Dir(root+name), 0o755), os.WriteFile(root+name, m.files[name], 0o644))
		if err != nil {
			return err
		}
	}
	output, err := exec.CommandContext(m.t.Context(), c.Args[0], args...).Output()
	_, _ = io.WriteString(c.Stdout, strings.TrimPrefix(string(output), root))
	return err
}

func (m *machine) extract(archive []byte) error {
	for entries := tar.NewReader(strings.NewReader(string(archive))); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Join("/", header.Name)
		m.files[name], err = io.ReadAll(entries)
		if err != nil {
			return err
		}
		if secret := name == configPath || path.Ext(name) == ".key"; secret && header.Mode != 0o600 {
			m.t.Errorf("%s has the mode %o", name, header.Mode)
		}
	}
}

func (m *machine) archive(w io.Writer, dir string, names []string) error {
	entries := tar.NewWriter(w)
	for _, name := range names {
		content, found := m.files[path.Join(dir, name)]
		if !found {
			return node.ExitStatus(2)
		}
		_ = entries.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))})
		_, _ = entries.Write(content)
	}
	return entries.Close()
}

const tlsDir = usualDataDir + "/server/tls/"

func (m *machine) boot(unit string) error {
	if err := yaml.Unmarshal(m.files[configPath], &m.config); err != nil {
		return err
	}
	server := strings.Contains(unit, `ExecStart="/opt/kindlike/bin/k3s" "server"`)
	if !server && !strings.Contains(unit, `ExecStart="/opt/kindlike/bin/k3s" "agent"`) {
		return errors.New("the unit does not start k3s")
	}
	if strings.Contains(unit, "\nType=notify") {
		m.t.Errorf("%s: k3s notifies only once the API is up, so a boot without a quorum would never end", m.name)
	}
	if m.config["embedded-registry"] == true && m.config["container-runtime-endpoint"] != nil {
		return errors.New("the embedded registry needs the embedded containerd")
	}
	for key := range m.config {
		if !server && !slices.Contains(slices.Concat(commonKeys, agentKeys), key) {
			return fmt.Errorf("flag provided but not defined: -%s", key)
		} else if server && !slices.Contains(slices.Concat(commonKeys, serverKeys), key) {
			m.events = append(m.events, m.name+" skips "+key)
		}
	}
	if m.config["server"] == nil {
		return m.bootstrap(server)
	}
	return m.join(server)
}

func (m *machine) bootstrap(server bool) error {
	switch token := fmt.Sprint(m.config["token"]); {
	case !server:
		return errors.New("--server is required")
	case m.initNode != nil:
		return errors.New("a second cluster is bootstrapped")
	case strings.HasPrefix(token, "K10") || bootstrapToken.MatchString(token):
		return errors.New("the first server needs a plain password")
	}
	m.initNode = m
	m.events = append(m.events, m.name+" bootstraps")
	return m.serve()
}

func (m *machine) join(server bool) error {
	token := fullToken.FindStringSubmatch(fmt.Sprint(m.config["token"]))
	switch {
	case m.initNode == nil:
		return errors.New("there is nothing to join")
	case token == nil:
		return errors.New("invalid token format")
	case token[1] != fmt.Sprintf("%x", sha256.Sum256(m.initNode.files[tlsDir+"server-ca.crt"])):
		return errors.New("token CA hash does not match the Cluster CA certificate hash")
	case token[3] != m.initNode.config[passwordKeys[token[2]]] || (server && token[2] != "server"):
		return errors.New("401 Unauthorized")
	}
	if !server {
		m.events = append(m.events, m.name+" joins as an agent")
		return m.register()
	}
	switch {
	case m.initNode.config["cluster-init"] != true:
		return errors.New("etcd disabled")
	case m.learner != nil:
		return errors.New("too many learner members in cluster")
	case m.files[tlsDir+"server-ca.key"] != nil:
		return errors.New("newer than datastore and could cause a cluster outage")
	}
	for _, key := range criticalKeys {
		if !reflect.DeepEqual(m.config[key], m.initNode.config[key]) {
			return fmt.Errorf("critical configuration mismatched: %s", key)
		}
	}
	for name, content := range m.initNode.files {
		if strings.HasPrefix(name, tlsDir) {
			m.files[name] = content
		}
	}
	m.learner = m
	m.events = append(m.events, m.name+" joins as a server")
	return m.serve()
}

func (m *machine) register() error {
	name := fmt.Sprint(m.config["node-name"])
	if known := m.passwords[name]; known != nil && known != m {
		return errors.New("node password rejected")
	}
	m.passwords[name] = m
	m.nodes[name] = &corev1.Node{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}}
	m.nodes[name].Name = name
	// The cloud controller's, unless the kubelet has registered with another.
	m.nodes[name].Spec.ProviderID = "k3s://" + name
	for _, arg := range texts(m.config["kubelet-arg"]) {
		if id, given := strings.CutPrefix(arg, "provider-id="); given {
			m.nodes[name].Spec.ProviderID = id
		}
	}
	return nil
}

func (m *machine) serve() (err error) {
	hash := sha256.Sum256(m.files[tlsDir+"server-ca.crt"])
	m.files[usualDataDir+"/server/token"] = fmt.Appendf(nil, "K10%x::server:%s\n", hash, m.initNode.config["token"])
	m.files[usualDataDir+"/server/agent-token"] = fmt.Appendf(nil, "K10%x::node:%s\n", hash, m.config["agent-token"])
	m.api, err = m.listen()
	if err != nil {
		return err
	}
	m.serves = true
	return m.register()
}
