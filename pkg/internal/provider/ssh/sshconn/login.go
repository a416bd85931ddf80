package sshconn

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// The variables that stand in for a terminal.
const (
	passwordVariable   = "KINDLIKE_SSH_PASSWORD"
	passphraseVariable = "KINDLIKE_SSH_PASSPHRASE"
)

// login is one try to log in.
type login struct {
	*Dialer
	settings
	agentConn net.Conn
	password  secret.Value
	// tried says what was offered, and what could not be.
	tried []string
}

func (l *login) close() {
	if l.agentConn != nil {
		_ = l.agentConn.Close()
	}
}

func (l *login) methods() []ssh.AuthMethod {
	var asked bool
	password := func() (string, error) {
		// Asking by both methods would count two failures for one wrong password.
		if asked {
			return "", errors.New("the password was refused")
		}
		asked = true
		question := fmt.Sprintf("Password of %s@%s:", l.user, l.alias)
		given, err := l.Secret("login "+l.user+"@"+l.address(), passwordVariable, question, nil)
		if err == nil {
			l.tried = append(l.tried, "a password")
			l.password = given
		}
		return given.Reveal(), err
	}
	return []ssh.AuthMethod{
		ssh.PublicKeysCallback(l.signers),
		ssh.PasswordCallback(password),
		ssh.KeyboardInteractive(func(_, _ string, questions []string, echos []bool) (answers []string, err error) {
			answers = make([]string, len(questions))
			for i := 0; i < len(questions) && err == nil; i++ {
				if asked || echos[i] {
					answers[i], err = l.askAgain(questions[i], !echos[i])
				} else {
					answers[i], err = password()
				}
			}
			return answers, err
		}),
	}
}

// askAgain passes on a server's own question, such as one for a one-time code.
func (l *login) askAgain(question string, hidden bool) (string, error) {
	if l.ask == nil {
		return "", fmt.Errorf("the server asks %q, and there is no terminal", question)
	}
	l.asking.Lock()
	defer l.asking.Unlock()
	return l.ask(fmt.Sprintf("%s@%s asks %q", l.user, l.alias, question), hidden)
}

// Secret returns a password: from its variable, or as the user gave it before under the same key, or by asking.
// If works is set, an earlier answer that works rejects is asked for again. Nothing is kept beyond this process.
func (d *Dialer) Secret(key, variable, question string, works func(secret.Value) bool) (secret.Value, error) {
	if password := secret.New(os.Getenv(variable)); !password.Empty() {
		return password, nil
	}
	d.asking.Lock()
	defer d.asking.Unlock()
	if password, known := d.passwords[key]; known && (works == nil || works(password)) {
		return password, nil
	}
	if d.ask == nil {
		return secret.Value{}, fmt.Errorf("it needs a password, and there is no terminal to ask on; set %s", variable)
	}
	typed, err := d.ask(question, true)
	if err != nil {
		return secret.Value{}, err
	}
	d.passwords[key] = secret.New(typed)
	return d.passwords[key], nil
}

func (l *login) explain(err error) error {
	tried := cmp.Or(strings.Join(l.tried, ", "), "nothing: there is no key and no agent")
	return fmt.Errorf("cannot log in to %s as %s (tried %s); see whether 'ssh -v -l %[2]s -p %[4]s %[5]s' can\n  | %[6]w",
		l.address(), l.user, tried, l.port, l.alias, err)
}

// signers are in ssh's order: the named keys, and then the rest of the agent's.
func (l *login) signers() (signers []ssh.Signer, err error) {
	held := l.agentKeys()
	var locked []ssh.Signer
	for _, path := range slices.Concat([]string{l.ownIdentity}, l.identities) {
		signer, err := l.loadKey(path, held)
		switch {
		case path == "" || (errors.Is(err, os.ErrNotExist) && path != l.ownIdentity):
			continue
		case err != nil:
			l.tried = append(l.tried, fmt.Sprintf("not %s: %v", path, err))
			continue
		}
		l.tried = append(l.tried, path)
		offered := append(l.certified(signer, path+"-cert.pub"), signer)
		if _, isLocked := signer.(*lockedKey); isLocked && path != l.ownIdentity {
			// Any key that needs no passphrase comes before these.
			locked = append(locked, offered...)
		} else {
			signers = append(signers, offered...)
		}
	}
	if !l.identitiesOnly && len(held) > 0 {
		l.tried = append(l.tried, fmt.Sprintf("%d keys of the agent", len(held)))
		for _, signer := range held {
			if !slices.ContainsFunc(signers, sameKey(signer.PublicKey())) {
				signers = append(append(signers, l.certified(signer)...), signer)
			}
		}
	}
	return append(signers, locked...), nil
}

func sameKey(key ssh.PublicKey) func(ssh.Signer) bool {
	return func(signer ssh.Signer) bool { return bytes.Equal(signer.PublicKey().Marshal(), key.Marshal()) }
}

func (l *login) agentKeys() []ssh.Signer {
	if l.agent == "" {
		return nil
	}
	var err error
	l.agentConn, err = net.Dial("unix", l.agent)
	if err != nil {
		l.tried = append(l.tried, "not the agent, which does not answer")
		return nil
	}
	held, _ := agent.NewClient(l.agentConn).Signers() // A locked agent has none.
	return held
}

// certified returns signer with each certificate that is for its key.
func (l *login) certified(signer ssh.Signer, paths ...string) (signers []ssh.Signer) {
	for _, path := range append(paths, l.certificates...) {
		if certificate, ok := readPublicKey(path).(*ssh.Certificate); ok {
			if certified, err := ssh.NewCertSigner(certificate, signer); err == nil {
				signers = append(signers, certified)
			}
		}
	}
	return signers
}

func readPublicKey(path string) ssh.PublicKey {
	data, _ := os.ReadFile(path) // Without the file, there is no key.
	key, _, _, _, _ := ssh.ParseAuthorizedKey(data)
	return key
}
