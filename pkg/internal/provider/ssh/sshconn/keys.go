package sshconn

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// loadKey prefers the agent's copy of a key, which needs no passphrase. That is also how a hardware key is used.
func (l *login) loadKey(path string, held []ssh.Signer) (ssh.Signer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	signer, err := ssh.ParsePrivateKey(data)
	if err == nil {
		return signer, nil
	}
	missing, encrypted := errors.AsType[*ssh.PassphraseMissingError](err)
	public := readPublicKey(path + ".pub")
	if encrypted && missing.PublicKey != nil {
		public = missing.PublicKey
	} else if public == nil {
		public = readPublicKey(path)
	}
	if public != nil {
		if i := slices.IndexFunc(held, sameKey(public)); i >= 0 {
			return held[i], nil
		}
	}
	if !encrypted {
		return nil, err
	}
	key := &lockedKey{dialer: l.Dialer, path: path, data: secret.New(data), public: public}
	if l.ask == nil && os.Getenv(passphraseVariable) == "" {
		return nil, fmt.Errorf("it needs a passphrase, and there is no terminal to ask on; "+
			"add it to the agent, or set %s", passphraseVariable)
	}
	if public == nil {
		return key.unlock()
	}
	return key, nil
}

// lockedKey asks for its passphrase only once a server has said that it would take it.
type lockedKey struct {
	dialer *Dialer
	path   string
	data   secret.Value
	public ssh.PublicKey
}

func (k *lockedKey) PublicKey() ssh.PublicKey { return k.public }

func (k *lockedKey) Sign(random io.Reader, data []byte) (*ssh.Signature, error) {
	return k.SignWithAlgorithm(random, data, "")
}

// SignWithAlgorithm lets an RSA key sign with SHA-2, without which servers refuse it.
func (k *lockedKey) SignWithAlgorithm(random io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
	signer, err := k.unlock()
	if err != nil {
		return nil, err
	}
	// Every key that is parsed from a file can choose its algorithm.
	return signer.(ssh.AlgorithmSigner).SignWithAlgorithm(random, data, algorithm)
}

func (k *lockedKey) unlock() (signer ssh.Signer, err error) {
	d := k.dialer
	d.asking.Lock()
	defer d.asking.Unlock()
	if signer := d.keys[k.path]; signer != nil {
		return signer, nil
	}
	fromEnv := os.Getenv(passphraseVariable)
	for range 3 {
		passphrase := fromEnv
		if fromEnv == "" {
			passphrase, err = d.ask("Passphrase of "+k.path+":", true)
			if err != nil {
				return nil, err
			}
		}
		signer, err = ssh.ParsePrivateKeyWithPassphrase(k.data.RevealBytes(), []byte(passphrase))
		if err == nil {
			d.keys[k.path] = signer
			return signer, nil
		}
		if !errors.Is(err, x509.IncorrectPasswordError) || fromEnv != "" {
			break
		}
	}
	return nil, fmt.Errorf("cannot unlock %s: %w", k.path, err)
}
