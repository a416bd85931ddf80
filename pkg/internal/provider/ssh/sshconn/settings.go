// Package sshconn connects to hosts as the ssh command would, with the same config, keys, agent and known hosts.
package sshconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
)

// settings are all that decides one connection.
type settings struct {
	// alias is the host as the user named it.
	alias, hostname, port, user string
	// ownIdentity is the config's, which must be usable. identities may be missing.
	ownIdentity              string
	identities, certificates []string
	identitiesOnly           bool
	agent                    string
	proxyJump, proxyCommand  string

	userKnownHosts, globalKnownHosts []string
	hostKeyAlias                     string
	acceptNew, hashKnownHosts        bool
}

func (s settings) address() string { return net.JoinHostPort(s.hostname, s.port) }

// resolve asks ssh itself, which alone knows every rule of its config. Without it, there are only the defaults.
func resolve(ctx context.Context, target config.SSH) (settings, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return settings{}, err
	}
	account, err := user.Current()
	if err != nil {
		account = &user.User{Username: os.Getenv("USER"), HomeDir: home}
	}
	configFile := filepath.Join(home, ".ssh", "config")
	_, noConfig := os.Stat(configFile)
	text := defaultSettings(target, account.Username)
	if _, err := exec.LookPath("ssh"); err == nil {
		args := []string{"-G"}
		// ssh goes by the account's home, and everything else by $HOME.
		if home != account.HomeDir && noConfig == nil {
			args = append(args, "-F", configFile)
		}
		text, err = askSSH(ctx, args, target)
		if err != nil {
			return settings{}, err
		}
	} else if noConfig == nil {
		return settings{}, fmt.Errorf("reading %s needs the ssh command; install OpenSSH's client", configFile)
	}
	return parseSettings(text, target, home, *account), nil
}

func askSSH(ctx context.Context, args []string, target config.SSH) (string, error) {
	if target.User != "" {
		args = append(args, "-l", target.User)
	}
	if target.Port != 0 {
		args = append(args, "-p", fmt.Sprint(target.Port))
	}
	output, err := exec.CommandContext(ctx, "ssh", append(args, "--", target.Host)...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("ssh cannot read its config: %s", strings.TrimSpace(string(failed.Stderr)))
	}
	return string(output), err
}

// defaultSettings is what "ssh -G" prints where there is no config.
func defaultSettings(target config.SSH, username string) string {
	username = cmp.Or(target.User, username)
	return fmt.Sprintf("hostname %s\nport %d\nuser %s\n", target.Host, cmp.Or(target.Port, 22), username) +
		"identityfile ~/.ssh/id_rsa\nidentityfile ~/.ssh/id_ecdsa\nidentityfile ~/.ssh/id_ed25519\n" +
		"userknownhostsfile ~/.ssh/known_hosts\nglobalknownhostsfile /etc/ssh/ssh_known_hosts\n"
}

func parseSettings(text string, target config.SSH, home string, account user.User) settings {
	values := map[string][]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		values[key] = append(values[key], value)
	}
	first := func(key string) string { return cmp.Or(values[key]...) }
	s := settings{
		alias: target.Host, hostname: first("hostname"), port: first("port"), user: first("user"),
		ownIdentity: target.IdentityFile, identitiesOnly: first("identitiesonly") == "yes",
		hostKeyAlias: first("hostkeyalias"), hashKnownHosts: first("hashknownhosts") == "yes",
		acceptNew: first("stricthostkeychecking") == "accept-new" || first("stricthostkeychecking") == "false",
	}
	localHost, _ := os.Hostname() // Only a rare token needs it.
	tokens := strings.NewReplacer("%%", "%", "%h", s.hostname, "%n", s.alias, "%p", s.port, "%r", s.user, "%d", home,
		"%u", account.Username, "%l", localHost, "%i", strconv.Itoa(os.Getuid()))
	paths := func(given ...string) (expanded []string) {
		for _, path := range given {
			if rest, found := strings.CutPrefix(path, "~/"); found {
				path = filepath.Join(home, rest)
			} else if rest, found := strings.CutPrefix(path, filepath.Join(account.HomeDir, ".ssh")+"/"); found {
				path = filepath.Join(home, ".ssh", rest)
			}
			expanded = append(expanded, os.ExpandEnv(tokens.Replace(path)))
		}
		return expanded
	}
	s.identities, s.certificates = paths(values["identityfile"]...), paths(values["certificatefile"]...)
	s.userKnownHosts = paths(strings.Fields(first("userknownhostsfile"))...)
	s.globalKnownHosts = strings.Fields(first("globalknownhostsfile"))
	switch agent := first("identityagent"); agent {
	case "", "SSH_AUTH_SOCK":
		s.agent = os.Getenv("SSH_AUTH_SOCK")
	case "none":
	default:
		s.agent = paths(agent)[0]
	}
	s.proxyJump = cmp.Or(target.ProxyJump, tokens.Replace(first("proxyjump")))
	switch s.proxyJump {
	case "":
		s.proxyCommand = tokens.Replace(first("proxycommand"))
	case "none":
		s.proxyJump = ""
	}
	return s
}
