package main

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

var repository = os.DirFS("../..")

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	if _, err := build(repository); err != nil {
		t.Error(err)
	}
}

func TestDeadLinksAndStrayPagesAreFound(t *testing.T) {
	_, err := build(fstest.MapFS{
		home:        {Data: []byte("| Page |\n|---|\n| [A](site/a.md) |")},
		"site/a.md": {Data: []byte("# A\n[here](#a) [there](#gone) ![chart](gone.svg)")},
		"site/b.md": {},
	})
	if err == nil || !regexp.MustCompile(`^site/b.md is not in .*\n.*#gone\n.*gone.svg.*$`).MatchString(err.Error()) {
		t.Errorf("got %v", err)
	}
}

var yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")

func loadExample(example, page string) error {
	if !strings.Contains(example, "kind: Cluster\n") {
		example = "kind: Cluster\napiVersion: " + config.APIVersion + "\n" + example
	}
	desired, err := config.Parse(strings.NewReader(example), page)
	if err == nil {
		err = desired.Validate()
	}
	// The files that the other examples name are not here.
	if err == nil && len(desired.Manifests)+len(desired.TrustedCAs) == 0 && desired.DistroBinary == "" {
		_, err = new(cluster.Manager).PlanCreate(desired, cluster.CreateOptions{})
	}
	return err
}

func TestEveryConfigExampleLoads(t *testing.T) {
	t.Setenv("KINDLIKE_SOURCE", "")
	pages, err := fs.Glob(repository, "site/*.md")
	if err != nil {
		t.Fatal(err)
	}
	loaded := 0
	for _, page := range append(pages, home) {
		source, err := fs.ReadFile(repository, page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range yamlBlock.FindAllStringSubmatch(string(source), -1) {
			example := block[1]
			if strings.HasPrefix(example, "# .github/") {
				continue
			}
			loaded++
			if err := loadExample(example, page); err != nil {
				t.Errorf("%v\n%s", err, example)
			}
		}
	}
	if loaded == 0 {
		t.Error("no example was found")
	}
}
