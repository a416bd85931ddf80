package secret

import (
	"fmt"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"
)

// secretName matches what containerd, the kubelet, kubeadm, k0s and k3s call their secret settings.
// A Helm chart's "values" are one text, in which anything may be.
var secretName = regexp.MustCompile(`(?i)(password|passphrase|secret|token|authorization|` +
	`(secret|access|api|certificate)[-_]?key)$|^(auth|vpn-auth|values)$`)

// Mark returns a copy of a decoded document in which each secret is a [Value], and lists them.
// Users' patches have no types of ours, so it goes by the names of settings, and by URLs that have credentials.
func Mark(document any) (marked any, found []Value) {
	var m marker
	marked = m.mark("", document)
	return marked, m.found
}

type marker struct{ found []Value }

func (m *marker) mark(name string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		marked := make(map[string]any, len(value))
		for key, field := range value {
			label := key
			// kubeadm lists flags and variables as {name, value}.
			if listedName, isText := value["name"].(string); isText && key == "value" {
				label = listedName
			}
			marked[key] = m.mark(label, field)
		}
		return marked
	case []any:
		if name == "values" {
			name = "" // These are a selector's.
		}
		marked := make([]any, len(value))
		for i, item := range value {
			marked[i] = m.mark(name, item)
		}
		return marked
	case string:
		return m.markText(name, value)
	}
	return value
}

func (m *marker) markText(name, text string) any {
	if marked, isSecret := m.markSetting(name, text); isSecret {
		return marked
	}
	// k3s lists flags as "name=value".
	if flag, value, isFlag := strings.Cut(text, "="); isFlag {
		if marked, isSecret := m.markSetting(flag, value); isSecret {
			return fmt.Sprint(flag, "=", marked)
		}
	}
	return text
}

func (m *marker) markSetting(name, text string) (marked any, isSecret bool) {
	if text != "" && secretName.MatchString(name) {
		m.found = append(m.found, New(text))
		return New(text), true
	}
	_, credentials := SplitURL(text)
	if credentials.Empty() || (!IsProxyVariable(name) && !scheme.MatchString(text)) {
		return nil, false
	}
	m.found = append(m.found, credentials)
	return strings.Replace(text, credentials.Reveal()+"@", Placeholder+"@", 1), true
}

// HideInYAML returns a stream of YAML documents without their secrets. A document that has none stays as it is.
func HideInYAML(text string) string {
	const separator = "\n---\n"
	documents := strings.Split(text, separator)
	for i, document := range documents {
		var decoded any
		if err := yaml.Unmarshal([]byte(document), &decoded); err != nil {
			documents[i] = "# " + Placeholder
			continue
		}
		if marked, found := Mark(decoded); len(found) > 0 {
			shown, _ := yaml.Marshal(marked) // It came from YAML.
			documents[i] = string(shown)
			if !strings.HasSuffix(document, "\n") {
				documents[i] = strings.TrimSuffix(documents[i], "\n")
			}
		}
	}
	return strings.Join(documents, separator)
}
