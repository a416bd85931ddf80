package kubeconfig

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/client-go/tools/clientcmd"
	kubeyaml "sigs.k8s.io/yaml"
)

// strictClient asks of a file all that any of these does:
//   - Python 35.0.0, config/kube_config.py: one document, a name in each entry, and no null in a field that it finds.
//   - JavaScript, src/config.ts and src/config_types.ts: no repeated key, a body in each entry,
//     and in old releases, apiVersion.
//   - Java, util/KubeConfig.java: casts to String and Boolean, and no null in a list.
//   - fabric8, KubernetesSerialization.java, and kube-rs, config/file_config.rs: YAML 1.2,
//     with no merge keys and no "yes".
func strictClient(text string) error {
	var file yaml.Node
	if err := yaml.Unmarshal([]byte(text), &file); err != nil {
		return err
	}
	var problems error
	require := func(holds bool, what string) {
		if !holds {
			problems = errors.Join(problems, errors.New(what))
		}
	}
	require(utf8.ValidString(text) && !strings.ContainsAny(text, "\ufeff\x00"), "the encoding")
	require(!strings.Contains(text, "\n---"), "several documents")
	walk(&file, func(n *yaml.Node) {
		require(n.Tag != "!!merge" && n.Tag != "!!timestamp" && n.Style&yaml.TaggedStyle == 0, "the type of "+n.Value)
	})
	var root map[string]any
	if err := file.Decode(&root); err != nil {
		return err
	}
	require(root["apiVersion"] == "v1" && root["kind"] == "Config", "the header")
	current, given := root[currentContext]
	require(!given || (current != nil && current != ""), "an empty current context")
	for section, key := range map[string]string{"clusters": "cluster", "contexts": "context", "users": "user"} {
		list, isList := root[section].([]any)
		require(isList, section+" is no list")
		for _, item := range list {
			entry, _ := item.(map[string]any)
			_, hasName := entry["name"].(string)
			body, hasBody := entry[key].(map[string]any)
			require(hasName && hasBody, fmt.Sprint("the entry ", item))
			require(key != "context" || body["cluster"] != nil, "a context's cluster")
			for field, value := range body {
				_, isBool := value.(bool)
				require(value != nil && (isBool || field != "insecure-skip-tls-verify"), "the value of "+field)
			}
		}
	}
	return problems
}

func utf16(text string) string {
	encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

// awkwardFiles have, in kept, a text that must outlast every change.
var awkwardFiles = map[string]struct{ content, kept string }{
	"empty":             {"", ""},
	"null":              {"null\n", ""},
	"an empty object":   {"{}", ""},
	"BOM and a comment": {"\ufeff# later\r\n", "# later"},
	"BOM":               {"\ufeff" + users, "# mine"},
	"UTF-16":            {utf16(strings.ReplaceAll(users, "\n", "\r\n")), "# careful"},
	"no header":         {"preferences: {colors: true}\nfuture: [1]\n", "future: [1]"},
	"nulls": {
		"apiVersion:\nkind: ''\nclusters: ~\ncontexts:\nusers: null\npreferences:\ncurrent-context:\n", "",
	},
	"commented lists": {"clusters: # none\ncontexts: [] # yet\nusers:\n# - name: old\n", "# - name: old"},
	"null entries":    {"users:\n-\n- name: me\n- {}\ncontexts:\n- name: c\n  context:\n", "name: me"},
	"null fields":     {"users:\n- name: me\n  user:\n    token: # ask\n    exec: null\n", "# ask"},
	"empty maps":      {"clusters: {}\nusers: {}\n", ""},
	"JSON with tabs": {
		"{\n\t\"users\": [{\"name\": \"me\", \"user\": {\"token\": \"no\"}}],\n\t\"clusters\": null\n}", `"no"`,
	},
	"flow lists":         {"users: [{name: me, user: {token: t}}] # all\n", "# all"},
	"document markers":   {"%YAML 1.1\n---\n" + users + "...\n---\n# after\n", "# after"},
	"aliased lists":      {"clusters: &none []\ncontexts: *none\nusers: *none\n", ""},
	"an aliased current": {"current-context: &c work\ncontexts: [{name: *c, context: {cluster: *c}}]\n", "name: work"},
	"merge keys": {"clusters:\n- name: x\n  cluster: &base {server: 'https://x', proxy-url: 'http://p'}\n" +
		"- name: z\n  cluster:\n    <<: [*base, {proxy-url: 'http://q'}]\n    server: https://z\n" +
		"- name: late\n  cluster: {server: 'https://late', <<: *base}\n", "https://late"},
	"an anchor in our entry": {"users:\n- {name: kind-a, user: &u {token: shared}}\n- {name: me, user: *u}\n", "shared"},
	"two files in one":       {strings.ReplaceAll(users, "007", "first") + users, `token: "first"`},
	"an entry twice":         {"users:\n- {name: me, user: {token: t}}\n- {name: me, user: {token: t}}\n", "token: t"},
	"YAML 1.1": {"clusters:\n- name: 2024-01-02\n  cluster:\n    server: !url https://x\n" +
		"    insecure-skip-tls-verify: yes\nusers:\n- name: 12:30\n" +
		"  user: {token: !!binary dG9rZW4=, password: !!str 12}\n", `"12:30"`},
}

// othersEntries returns what kubectl reads from a file, but for the cluster a.
func othersEntries(text string) (string, error) {
	config, err := clientcmd.Load([]byte(text))
	if err != nil {
		return "", err
	}
	delete(config.Clusters, "kind-a")
	delete(config.Contexts, "kind-a")
	delete(config.AuthInfos, "kind-a")
	delete(config.AuthInfos, "") // A null entry.
	config.CurrentContext = ""
	written, err := clientcmd.Write(*config)
	return string(written), err
}

func TestEveryClientReadsWhatWeWrite(t *testing.T) {
	for name, test := range awkwardFiles {
		t.Run(name, func(t *testing.T) {
			before, unreadable := othersEntries(test.content)
			expect := func(path, step string, hasOurs bool) {
				t.Helper()
				text := read(t, path)
				after, err := othersEntries(text)
				if err := errors.Join(err, strictClient(text)); err != nil {
					t.Fatalf("after %s: %v\n%s", step, err, text)
				}
				if !strings.Contains(text, test.kept) || (unreadable == nil && after != before) {
					t.Fatalf("%s lost something:\n%s", step, text)
				}
				config, err := clientcmd.BuildConfigFromFlags("", path)
				if found := err == nil && config.Host == "https://127.0.0.1:1"; found != hasOurs {
					t.Fatalf("after %s: got %v from\n%s", step, err, text)
				}
			}
			path := fileWith(t, test.content)
			check(t, CheckWritable(path))
			check(t, Merge(t.Context(), path, entriesFor(t, "a")))
			expect(path, "merge", true)
			check(t, Remove(t.Context(), path, "a"))
			expect(path, "remove", false)

			path = fileWith(t, test.content)
			undo, err := Redirect(t.Context(), path, entriesFor(t, "a"))
			check(t, err)
			expect(path, "redirect", true)
			check(t, undo(t.Context()))
			expect(path, "undo", false)
		})
	}
}

func TestRemoveAloneMendsTheFile(t *testing.T) {
	path := fileWith(t, "clusters: null\nusers:\n- {name: kind-a, user: {}}\ncurrent-context: kind-a\n")
	check(t, Remove(t.Context(), path, "a"))
	none := []any{}
	var got map[string]any
	check(t, kubeyaml.Unmarshal([]byte(read(t, path)), &got))
	want := map[string]any{"apiVersion": "v1", "kind": "Config", "clusters": none, "contexts": none, "users": none}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAnAmbiguousFileIsRefusedWithoutItsSecrets(t *testing.T) {
	const duplicate = `lines 2 and 3: two different users are named "me"`
	for content, want := range map[string]string{
		"users:\n- {name: me, user: {token: hush}}\n- {name: me, user: {}}\n": duplicate,
		"users:\n  me: {token: hush}\n":                                       "line 2: users is not a list",
		"users: [hush]\n":                                                     "not a set of fields",
		"users: &a [*a]\n":                                                    "contains itself",
		"apiVersion: v1\nkind: Pod\n":                                         "not a valid kubeconfig",
	} {
		path := fileWith(t, content)
		said := fmt.Sprint(Merge(t.Context(), path, entriesFor(t, "a")))
		if !strings.Contains(said, want) || strings.Contains(said, "hush") || read(t, path) != content {
			t.Errorf("%q: got %s", content, said)
		}
	}
}
