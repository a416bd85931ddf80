package secret

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
	"sigs.k8s.io/yaml"
)

func TestAValueShowsItsContentOnlyWhenAsked(t *testing.T) {
	const content = "hunter2"
	value := New(content)
	holder := struct {
		Open   Value
		List   []Value
		hidden Value
		table  map[string]*Value
	}{value, []Value{value}, value, map[string]*Value{"a": &value}}

	var shown strings.Builder
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
		fmt.Fprintf(&shown, verb+verb+verb+"\n", value, holder, &holder)
	}
	slog.New(slog.NewTextHandler(&shown, nil)).Info("", "value", value, "holder", holder)
	slog.New(slog.NewJSONHandler(&shown, nil)).Info("", "value", value, "holder", holder)
	for _, marshal := range []func(any) ([]byte, error){json.Marshal, yaml.Marshal, toml.Marshal} {
		data, err := marshal(holder)
		if err != nil || !strings.Contains(string(data), Placeholder) {
			t.Errorf("got %s, %v", data, err)
		}
		shown.Write(data)
	}
	if text := shown.String(); strings.Contains(text, content) || strings.Contains(text, fmt.Sprintf("%x", content)) {
		t.Errorf("it shows in:\n%s", text)
	}
	if value.Reveal() != content || value.Empty() || !(Value{}).Empty() {
		t.Errorf("it holds %q", value.Reveal())
	}
}

func TestSplitURL(t *testing.T) {
	for url, want := range map[string][2]string{
		"":                           {"", ""},
		"http://proxy:3128":          {"http://proxy:3128", ""},
		"http://me:pw@proxy:3128/":   {"http://proxy:3128/", "me:pw"},
		"me:pw@proxy:3128":           {"proxy:3128", "me:pw"},
		"me:p://w@proxy":             {"proxy", "me:p://w"},
		"socks5://me:p@/#w@[::1]:80": {"socks5://[::1]:80", "me:p@/#w"},
		"https://token@proxy":        {"https://proxy", "token"},
	} {
		if public, credentials := SplitURL(url); [2]string{public, credentials.Reveal()} != want {
			t.Errorf("%q: got %q and %q", url, public, credentials.Reveal())
		}
	}
}

func TestHideInYAML(t *testing.T) {
	const plain = "# kept\nb: {anonymous-auth: 'false', token-auth-file: /f, values: [x]}\na: [v=2, 'https://host/path']"
	shown := HideInYAML(plain + `
---
bootstrapTokens: [{token: MARKER, ttl: 1h}]
extraArgs: [{name: oidc-client-secret, value: MARKER}, {name: v, value: kept-flag}]
extraEnvs: [{name: HTTPS_PROXY, value: "me:MARKER@kept-proxy"}, {name: AWS_SECRET_ACCESS_KEY, value: MARKER}]
etcd-s3-secret-key: MARKER
kube-apiserver-arg: [kept-password=MARKER, "url=https://me:MARKER@kept-host"]
charts: [{values: "a: MARKER"}]
---
not: [yaml MARKER
`)
	if strings.Contains(shown, "MARKER") || !strings.HasPrefix(shown, plain+"\n---\n") {
		t.Errorf("got:\n%s", shown)
	}
	for _, kept := range []string{"ttl: 1h", "kept-flag", "@kept-proxy", "kept-password=", "@kept-host"} {
		if !strings.Contains(shown, kept) {
			t.Errorf("%s is missing from:\n%s", kept, shown)
		}
	}
}
