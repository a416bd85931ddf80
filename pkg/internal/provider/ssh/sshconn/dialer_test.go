package sshconn

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/kindlike/kindlike/pkg/config"
)

const serverPassword = "open sesame"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() (ed25519.PrivateKey, ssh.Signer) {
	_, key, _ := ed25519.GenerateKey(nil)
	return key, must(ssh.NewSignerFromKey(key))
}

// newHome gives the test an empty home, with no agent and no ssh command. It returns the .ssh directory.
func newHome(t *testing.T) string {
	home := t.TempDir()
	for _, name := range []string{"HOME", "USERPROFILE", "PATH"} {
		t.Setenv(name, home)
	}
	for _, name := range []string{"SSH_AUTH_SOCK", passwordVariable, passphraseVariable} {
		t.Setenv(name, "")
	}
	return filepath.Join(home, ".ssh")
}

func write(t *testing.T, path string, data []byte) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)); err != nil {
		t.Fatal(err)
	}
}

// server listens on loopback. It takes serverPassword or userKey, and forwards only to next.
type server struct {
	target  config.SSH
	userKey ssh.PublicKey
	next    *server
	logins  atomic.Int32
}

func (s *server) address() string { return fmt.Sprint("127.0.0.1:", s.target.Port) }

func (s *server) start(t *testing.T) *server {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	s.target = must(config.ParseSSH("ops@" + listener.Addr().String()))
	allow := func(right bool) (*ssh.Permissions, error) {
		if !right {
			return nil, errors.New("refused")
		}
		s.logins.Add(1)
		return &ssh.Permissions{}, nil
	}
	settings := &ssh.ServerConfig{
		PasswordCallback: func(_ ssh.ConnMetadata, password []byte) (*ssh.Permissions, error) {
			return allow(string(password) == serverPassword)
		},
		PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
			return allow(s.userKey != nil && bytes.Equal(key.Marshal(), s.userKey.Marshal()))
		},
	}
	_, hostKey := newKey()
	settings.AddHostKey(hostKey)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.serve(conn, settings)
		}
	}()
	return s
}

func (s *server) serve(conn net.Conn, settings *ssh.ServerConfig) {
	defer conn.Close()
	_, channels, requests, err := ssh.NewServerConn(conn, settings)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for asked := range channels {
		if s.next == nil {
			_ = asked.Reject(ssh.Prohibited, "no forwarding")
			continue
		}
		onward := must(net.Dial("tcp", s.next.address()))
		channel, requests, _ := asked.Accept()
		go ssh.DiscardRequests(requests)
		go func() { _, _ = io.Copy(onward, channel); _ = onward.Close() }()
		go func() { _, _ = io.Copy(channel, onward); _ = channel.Close() }()
	}
}

// answering gives its answers in turn, and fails the test unless each is asked for and no more.
func answering(t *testing.T, answers ...string) func(string, bool) (string, error) {
	t.Cleanup(func() {
		if len(answers) > 0 {
			t.Errorf("nobody asked for %q", answers)
		}
	})
	return func(question string, _ bool) (string, error) {
		if len(answers) == 0 {
			t.Errorf("unexpected question %q", question)
			return "", io.EOF
		}
		answer := answers[0]
		answers = answers[1:]
		return answer, nil
	}
}

func dial(t *testing.T, d *Dialer, target config.SSH) *Client {
	t.Helper()
	client, err := d.Dial(t.Context(), target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close(); d.Close() })
	return client
}

// refused expects a failure that waiting would not cure.
func refused(t *testing.T, d *Dialer, target config.SSH, want string) {
	t.Helper()
	defer d.Close()
	_, err := d.Dial(t.Context(), target)
	if _, mayBoot := errors.AsType[*UnreachableError](err); mayBoot || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestAHostKeyMustBeAcceptedOnceAndMayNotChange(t *testing.T) {
	knownHosts := filepath.Join(newHome(t), "known_hosts")
	t.Setenv(passwordVariable, serverPassword)
	s := new(server).start(t)
	refused(t, NewDialer(false, nil), s.target, "pass --accept-new-host-keys")
	refused(t, NewDialer(false, answering(t, "no")), s.target, "was not accepted")
	if s.logins.Load() != 0 {
		t.Error("the password went to a host whose key was not accepted")
	}
	write(t, knownHosts, []byte("# no newline"))
	dial(t, NewDialer(false, answering(t, "yes")), s.target)
	dial(t, NewDialer(false, nil), s.target)

	_, other := newKey()
	write(t, knownHosts, fmt.Appendf(nil, "[127.0.0.1]:%d %s", s.target.Port, ssh.MarshalAuthorizedKey(other.PublicKey())))
	refused(t, NewDialer(true, nil), s.target, "has changed")
}

func TestLoginWithAPassword(t *testing.T) {
	newHome(t)
	s := new(server).start(t)
	refused(t, NewDialer(true, nil), s.target, "set "+passwordVariable)
	refused(t, NewDialer(true, answering(t, "wrong")), s.target, "(tried a password)")
	askingOnce := NewDialer(true, answering(t, serverPassword))
	for range 2 {
		if c := dial(t, askingOnce, s.target); c.Password.Reveal() != serverPassword || c.User != "ops" || !c.Direct {
			t.Errorf("got %+v", c)
		}
	}
}

func TestLoginWithAKey(t *testing.T) {
	dir := newHome(t)
	key, signer := newKey()
	s := (&server{userKey: signer.PublicKey()}).start(t)
	locked := s.target
	locked.IdentityFile = filepath.Join(dir, "locked")
	refused(t, NewDialer(true, nil), locked, "not "+locked.IdentityFile)

	write(t, locked.IdentityFile, pem.EncodeToMemory(must(ssh.MarshalPrivateKeyWithPassphrase(key, "", []byte("right")))))
	refused(t, NewDialer(true, nil), locked, "set "+passphraseVariable)
	askingOnce := NewDialer(true, answering(t, "right"))
	dial(t, askingOnce, locked)
	dial(t, askingOnce, locked)

	write(t, filepath.Join(dir, "id_ed25519"), pem.EncodeToMemory(must(ssh.MarshalPrivateKey(key, ""))))
	if c := dial(t, NewDialer(true, nil), s.target); !c.Password.Empty() {
		t.Error("the default key was not used")
	}
}

func TestHostsShareTheirJumpHost(t *testing.T) {
	newHome(t)
	t.Setenv(passwordVariable, serverPassword)
	inner := new(server).start(t)
	jump := (&server{next: inner}).start(t)
	target := inner.target
	target.ProxyJump = "ops@" + jump.address()
	d := NewDialer(true, nil)
	first, second := dial(t, d, target), dial(t, d, target)
	if first.Direct || second.Direct || jump.logins.Load() != 1 || inner.logins.Load() != 2 {
		t.Errorf("%d logins on the jump host, %d behind it", jump.logins.Load(), inner.logins.Load())
	}
	target.ProxyJump = "ops@" + inner.address()
	refused(t, NewDialer(true, nil), target, "no forwarding")
}

func TestAHostThatDoesNotGreetMayBeBooting(t *testing.T) {
	newHome(t)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() { _ = must(listener.Accept()).Close() }()
	_, err := NewDialer(true, nil).Dial(t.Context(), must(config.ParseSSH(listener.Addr().String())))
	if _, mayBoot := errors.AsType[*UnreachableError](err); !mayBoot {
		t.Errorf("got %v", err)
	}
}

func TestSettingsAreExpandedAsSSHDoes(t *testing.T) {
	const text = "hostname h.test\nport 22\nuser ops\nidentityfile ~/%r@%h\nidentityagent none\nproxyjump none\n" +
		"userknownhostsfile /account/.ssh/known %d/more\nstricthostkeychecking accept-new\nproxycommand nc %h %p\n"
	got := parseSettings(text, config.SSH{Host: "h"}, "/home", user.User{HomeDir: "/account"})
	want := settings{
		alias: "h", hostname: "h.test", port: "22", user: "ops", identities: []string{"/home/ops@h.test"}, acceptNew: true,
		userKnownHosts: []string{"/home/.ssh/known", "/home/more"}, globalKnownHosts: []string{},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	for jump, want := range map[string]string{"": "nc h.test 22", "bastion": ""} {
		got := parseSettings(strings.Replace(text, "proxyjump none\n", "", 1), config.SSH{ProxyJump: jump}, "", user.User{})
		if got.proxyCommand != want || got.proxyJump != jump {
			t.Errorf("with the jump host %q, got %+v", jump, got)
		}
	}
}
