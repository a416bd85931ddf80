package render

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// merge applies a merge patch with kind's two exceptions: certSANs are added to, and flags merge by name.
func (d defaults) merge(document, change patch.Object) patch.Object {
	return patch.Merge(document, change, func(key string, old, value any) (any, bool) {
		switch key {
		case "certSANs":
			return appendNew(old, value)
		case "extraArgs", "kubeletExtraArgs":
			return d.mergeFlags(old, value)
		}
		return nil, false
	})
}

// withoutEmptyLists drops the nulls that kind takes for empty lists, as when every item has been commented out.
// It does so with flags from Kubernetes 1.36, where it starts to merge them itself.
func (d defaults) withoutEmptyLists(change patch.Object) patch.Object {
	if d.PatchRules == record.OriginalPatchRules {
		return change
	}
	kept := patch.Object{}
	for key, value := range change {
		isFlags := key == "extraArgs" || key == "kubeletExtraArgs"
		if value == nil && (key == "certSANs" || (isFlags && d.member.Version.Minor >= 36)) {
			continue
		}
		if child, isObject := value.(patch.Object); isObject {
			value = d.withoutEmptyLists(child)
		}
		kept[key] = value
	}
	return kept
}

func appendNew(old, added any) (any, bool) {
	all, _ := old.([]any)
	names, isList := added.([]any)
	have := map[string]bool{}
	for _, name := range all {
		have[fmt.Sprint(name)] = true
	}
	all = slices.Clip(all)
	for _, name := range names {
		if text := fmt.Sprint(name); !have[text] {
			have[text] = true
			all = append(all, name)
		}
	}
	return all, isList
}

// looseFlag is a flag as a patch gives it. No value means "delete".
type looseFlag struct {
	name  string
	value *string
}

// mergeFlags takes flags as a map or as a list, and returns them as the format in use wants them.
func (d defaults) mergeFlags(old, change any) (any, bool) {
	flags, _ := readFlags(old)
	changes, ok := readFlags(change)
	if !ok {
		return nil, false
	}
	changed := map[string]bool{}
	for _, f := range changes {
		changed[f.name] = true
	}
	flags = slices.DeleteFunc(flags, func(f looseFlag) bool { return changed[f.name] })
	list, byName := []any{}, patch.Object{}
	for _, f := range append(flags, changes...) {
		if f.value != nil {
			list = append(list, patch.Object{"name": f.name, "value": *f.value})
			byName[f.name] = *f.value
		}
	}
	if d.format == v1beta4 {
		return list, true
	}
	return byName, true
}

// readFlags returns false for a shape that it does not know, which is left for a later check to refuse.
func readFlags(from any) (flags []looseFlag, ok bool) {
	items, ok := from.([]any)
	if byName, isMap := from.(patch.Object); isMap {
		ok = true
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			items = append(items, patch.Object{"name": name, "value": byName[name]})
		}
	}
	for _, item := range items {
		entry, _ := item.(patch.Object)
		name, _ := entry["name"].(string)
		switch value := entry["value"]; value.(type) {
		case nil:
			flags = append(flags, looseFlag{name: name})
		case string, bool, json.Number:
			flags = append(flags, looseFlag{name: name, value: new(fmt.Sprint(value))})
		default:
			return flags, false
		}
		if name == "" {
			return flags, false
		}
	}
	return flags, ok
}

// upgrade drops or moves the fields of a merge patch that the format in use no longer has.
func (d defaults) upgrade(change patch.Object) patch.Object {
	gone := [][]string{{"apiVersion"}, {"useHyperKubeImage"}, {"dns", "type"}}
	if d.format == v1beta4 {
		if timeout := patch.Get(change, "discovery", "timeout"); timeout != nil {
			change = withValue(change, timeout, "timeouts", "discovery")
		}
		// The wait that timeoutForControlPlane bounded is ours, and follows --timeout.
		gone = append(gone, []string{"discovery", "timeout"}, []string{"apiServer", "timeoutForControlPlane"})
	}
	for _, path := range gone {
		change = without(change, path...)
	}
	return change
}

// withValue and without edit a patch. Merging into it would also drop the nulls by which it deletes.
func withValue(object patch.Object, value any, path ...string) patch.Object {
	edited := patch.Object{}
	maps.Copy(edited, object)
	edited[path[0]] = value
	if len(path) > 1 {
		child, _ := object[path[0]].(patch.Object)
		edited[path[0]] = withValue(child, value, path[1:]...)
	}
	return edited
}

func without(object patch.Object, path ...string) patch.Object {
	edited := maps.Clone(object)
	if len(path) == 1 {
		delete(edited, path[0])
	} else if child, ok := object[path[0]].(patch.Object); ok {
		edited[path[0]] = without(child, path[1:]...)
	}
	return edited
}
