package config

import (
	"errors"
	"fmt"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
)

// patchFormat has the two checks of one kind of patch.
type patchFormat struct {
	count func(*patch.Budget, string) error
	parse func(string) error
}

var (
	mergeFormat      = patchFormat{(*patch.Budget).AddMerge, onlyError(patch.ParseMerges)}
	operationsFormat = patchFormat{(*patch.Budget).AddOperations, onlyError(patch.ParseOperations)}
	tomlFormat       = patchFormat{(*patch.Budget).AddTOML, onlyError(patch.ParseTOML)}
	overlayFormat    = patchFormat{(*patch.Budget).AddMerge, parseOverlay}
)

func onlyError[T any](parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		_, err := parse(text)
		return err
	}
}

func parseOverlay(text string) error {
	if documents, err := patch.ParseMerges(text); err != nil || len(documents) > 1 {
		return errors.New("is not one YAML mapping; write it as the distribution's own config file has it")
	}
	return nil
}

// patchList is one of a config's lists of patches.
type patchList struct {
	format patchFormat
	texts  []string
	// field names the patch at an index.
	field func(int) string
}

func indexed(list, suffix string) func(int) string {
	return func(i int) string { return fmt.Sprintf("%s[%d]%s", list, i, suffix) }
}

func kubeadmPatchLists(parent string, merges []string, operations []PatchJSON6902) []patchList {
	var texts []string
	for _, each := range operations {
		texts = append(texts, each.Patch)
	}
	return []patchList{
		{mergeFormat, merges, indexed(parent+"kubeadmConfigPatches", "")},
		{operationsFormat, texts, indexed(parent+"kubeadmConfigPatchesJSON6902", ".patch")},
	}
}

func (c *Cluster) patchLists() []patchList {
	lists := kubeadmPatchLists("", c.KubeadmConfigPatches, c.KubeadmConfigPatchesJSON6902)
	for i, node := range c.Nodes {
		parent := nodeField(i)
		lists = append(lists, kubeadmPatchLists(parent, node.KubeadmConfigPatches, node.KubeadmConfigPatchesJSON6902)...)
	}
	lists = append(lists,
		patchList{tomlFormat, c.ContainerdConfigPatches, indexed("containerdConfigPatches", "")},
		patchList{operationsFormat, c.ContainerdConfigPatchesJSON6902, indexed("containerdConfigPatchesJSON6902", "")},
	)
	if c.DistroConfig != "" {
		field := func(int) string { return "distroConfig" }
		lists = append(lists, patchList{overlayFormat, []string{string(c.DistroConfig)}, field})
	}
	return lists
}

// validatePatches measures every patch before it parses any, and stops at the first that is past a limit.
func (c *Cluster) validatePatches(p *problems) {
	var budget patch.Budget
	lists := c.patchLists()
	malformed := map[string]error{}
	for _, list := range lists {
		budget.StartList()
		for i, text := range list.texts {
			err := list.format.count(&budget, text)
			if _, pastLimit := errors.AsType[*limit.Error](err); pastLimit {
				p.add(list.field(i), "%v", err)
				return
			}
			malformed[list.field(i)] = err
		}
	}
	for _, list := range lists {
		for i, text := range list.texts {
			err := malformed[list.field(i)]
			if err == nil {
				err = list.format.parse(text)
			}
			if err != nil {
				p.add(list.field(i), "%v", err)
			}
		}
	}
}
