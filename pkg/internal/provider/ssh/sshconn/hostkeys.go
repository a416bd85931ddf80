package sshconn

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/alessio/shellescape"
	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
	plainknownhosts "golang.org/x/crypto/ssh/knownhosts"
)

// knownHosts is what the user's files say of one host.
type knownHosts struct {
	settings
	database *knownhosts.HostKeyDB
	// name is the host's in those files: the one that was configured, and never a socket's address.
	name     string
	accepted ssh.PublicKey
}

func loadKnownHosts(s settings) (*knownHosts, error) {
	k := &knownHosts{settings: s, name: s.address()}
	if s.hostKeyAlias != "" {
		k.name = net.JoinHostPort(s.hostKeyAlias, "22")
	}
	return k, k.load()
}

func (k *knownHosts) load() (err error) {
	files := slices.DeleteFunc(slices.Concat(k.userKnownHosts, k.globalKnownHosts), func(path string) bool {
		_, err := os.Stat(path)
		return err != nil
	})
	k.database, err = knownhosts.NewDB(files...)
	if err != nil {
		return fmt.Errorf("%w; fix or remove that line", err)
	}
	return nil
}

// algorithms has the server show a kind of key that is known. Another kind would look like a change.
func (k *knownHosts) algorithms() []string {
	if known := k.database.HostKeyAlgorithms(k.name); len(known) > 0 {
		if !slices.ContainsFunc(known, func(algorithm string) bool { return !strings.Contains(algorithm, "-cert-") }) {
			// A CA's kind of key says nothing of the kinds that it has signed.
			return nil
		}
		return known
	}
	return []string{ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521,
		ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
}

func (k *knownHosts) same(key ssh.PublicKey) error {
	if !bytes.Equal(key.Marshal(), k.accepted.Marshal()) {
		return errors.New("the host's key changed during the connection")
	}
	return nil
}

func (d *Dialer) checkHostKey(k *knownHosts, key ssh.PublicKey) error {
	d.asking.Lock()
	defer d.asking.Unlock()
	// Another connection may have added it meanwhile.
	if err := k.load(); err != nil {
		return err
	}
	k.accepted = key
	shown, fingerprint := knownhosts.Normalize(k.name), key.Type()+" "+ssh.FingerprintSHA256(key)
	err := k.database.HostKeyCallback()(k.name, &net.TCPAddr{}, key)
	mismatch, unmatched := errors.AsType[*plainknownhosts.KeyError](err)
	switch {
	case err == nil:
		return nil
	case !unmatched:
		return fmt.Errorf("the host key of %s is refused: %w", shown, err)
	case len(mismatch.Want) > 0:
		old := mismatch.Want[0]
		remove := shellescape.QuoteCommand([]string{"ssh-keygen", "-f", old.Filename, "-R", shown})
		return fmt.Errorf("the host key of %s has changed: it is now %s, and %s:%d has another. "+
			"Someone may be listening in. If the host was rebuilt, run: %s", shown, fingerprint, old.Filename, old.Line, remove)
	case d.acceptNewHostKeys || k.acceptNew:
	case d.ask == nil:
		return fmt.Errorf("the host key of %s is not known (%s); "+
			"check it and connect once with ssh, or pass --accept-new-host-keys", shown, fingerprint)
	default:
		answer, err := d.ask("The host key of "+shown+" is not known: "+fingerprint+". Trust it? [yes/no]", false)
		if err != nil || !slices.Contains([]string{"y", "yes"}, strings.ToLower(answer)) {
			return errors.Join(fmt.Errorf("the host key of %s was not accepted", shown), err)
		}
	}
	if err := k.remember(shown, key); err != nil {
		return fmt.Errorf("cannot save the host key: %w", err)
	}
	return nil
}

func (k *knownHosts) remember(shown string, key ssh.PublicKey) error {
	if len(k.userKnownHosts) == 0 || k.userKnownHosts[0] == "none" {
		return nil
	}
	if k.hashKnownHosts {
		shown = plainknownhosts.HashHostname(shown)
	}
	path, line := k.userKnownHosts[0], shown+" "+string(ssh.MarshalAuthorizedKey(key))
	if old, _ := os.ReadFile(path); len(old) > 0 && !bytes.HasSuffix(old, []byte("\n")) {
		line = "\n" + line
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line)
	return errors.Join(err, file.Close())
}
