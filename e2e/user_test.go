//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
)

// commandLimit allows for a first build of the node image.
const commandLimit = 30 * time.Minute

// user runs kindlike with a kubeconfig, snapshots and a working directory of their own.
type user struct {
	binary, dir, kubeconfig string
	env                     []string
	stdin                   string
	credential              *syscall.Credential
}

func newUser() user {
	dir := sharedTempDir()
	u := user{binary: suite.binary, dir: dir, kubeconfig: filepath.Join(dir, "kubeconfig")}
	return u.onNetwork(suite.network).with("KUBECONFIG="+u.kubeconfig, "KINDLIKE_CONFIG_DIR="+filepath.Join(dir, "config"),
		"KINDLIKE_DATA_DIR="+filepath.Join(dir, "data"),
		"KIND_CLUSTER_NAME=", "KINDLIKE_IMAGE_REPOSITORY=none", "KINDLIKE_SOURCE="+suite.source)
}

func (u user) onNetwork(name string) user { return u.with("KIND_EXPERIMENTAL_DOCKER_NETWORK=" + name) }

func (u user) with(env ...string) user {
	u.env = slices.Concat(u.env, env)
	return u
}

func (u user) typing(stdin string) user {
	u.stdin = stdin
	return u
}

// unprivileged returns a user whom file permissions apply to.
func (u user) unprivileged() user {
	const nobody = 65534
	if os.Getuid() == 0 {
		Expect(os.Chown(u.dir, nobody, nobody)).To(Succeed())
		u.credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return u.with("HOME=" + u.dir)
}

func (u user) start(args ...string) *gexec.Session {
	GinkgoHelper()
	GinkgoWriter.Println("$", filepath.Base(u.binary), strings.Join(args, " "))
	command := exec.Command(u.binary, args...)
	command.Dir = u.dir
	command.Env = append(os.Environ(), u.env...)
	command.Stdin = strings.NewReader(u.stdin)
	command.SysProcAttr = &syscall.SysProcAttr{Credential: u.credential}
	session, err := gexec.Start(command, nil, GinkgoWriter)
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(func() { session.Kill().Wait() })
	return session
}

// result is a finished command.
type result struct {
	Status         int
	Stdout, Stderr string
}

func (r result) line() string { return strings.TrimSpace(r.Stdout) }

func (r result) lines() []string { return strings.Fields(r.Stdout) }

func finish(session *gexec.Session) result {
	GinkgoHelper()
	session.Wait(commandLimit, 20*time.Millisecond)
	return result{session.ExitCode(), string(session.Out.Contents()), string(session.Err.Contents())}
}

func (u user) run(args ...string) result {
	GinkgoHelper()
	return finish(u.start(args...))
}

func (u user) mustRun(args ...string) result {
	GinkgoHelper()
	r := u.run(args...)
	Expect(r.Status).To(BeZero(), r.Stderr)
	return r
}

// mustFail returns the command's error output.
func (u user) mustFail(args ...string) string {
	GinkgoHelper()
	r := u.run(args...)
	Expect(r.Status).To(Equal(1), r.Stderr)
	Expect(r.Stdout).To(BeEmpty())
	return r.Stderr
}

// clusterName returns a name for a cluster, which is deleted when the spec, or its ordered container, ends.
func clusterName(name string) string {
	name = prefix + "-" + name
	DeferCleanup(func() { removeContainers(containersOf(name)) })
	return name
}

func (u user) create(name string, flags ...string) result {
	GinkgoHelper()
	return u.mustRun(createArgs(name, flags...)...)
}

// failCreate returns the error output of a create that must fail.
func (u user) failCreate(name string, flags ...string) string {
	GinkgoHelper()
	return u.mustFail(createArgs(name, flags...)...)
}

func (u user) failCreateFrom(name, config string) string {
	GinkgoHelper()
	return u.typing(config).failCreate(name, "--config", "-")
}

func createArgs(name string, flags ...string) []string {
	return append([]string{"create", "cluster", "--name", name}, flags...)
}

// onNode runs a shell script on a node and returns its output.
func (u user) onNode(node, script string) string {
	GinkgoHelper()
	return u.mustRun("exec", node, "--", "bash", "-euc", script).line()
}

// environOf returns the environment of a node's oldest process whose name matches the pattern.
func (u user) environOf(node, pattern string) string {
	GinkgoHelper()
	return u.onNode(node, `tr '\0' '\n' </proc/"$(pgrep -xo '`+pattern+`')"/environ`)
}

func (u user) kubeconfigText() string {
	data, _ := os.ReadFile(u.kubeconfig) // A missing file has no entries either.
	return string(data)
}

// containAll matches text that has each of the parts.
func containAll(parts ...string) OmegaMatcher {
	var matchers []OmegaMatcher
	for _, part := range parts {
		matchers = append(matchers, ContainSubstring(part))
	}
	return And(matchers...)
}

// containNone matches text that has none of the parts.
func containNone(parts ...string) OmegaMatcher {
	var matchers []OmegaMatcher
	for _, part := range parts {
		matchers = append(matchers, Not(ContainSubstring(part)))
	}
	return And(matchers...)
}

// failWith matches the result of a command that failed with the message.
func failWith(message string) OmegaMatcher {
	return And(HaveField("Status", 1), HaveField("Stderr", ContainSubstring(message)))
}
