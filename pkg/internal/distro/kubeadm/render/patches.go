package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/limit"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// everyNode is the node of a patch at the top of the config.
const everyNode = -1

// userPatch is one document of a merge patch, or one JSON patch.
type userPatch struct {
	place            string
	node             int
	kind, apiVersion string
	// merge is nil for a JSON patch.
	merge      patch.Object
	operations patch.Operations
	// text tells copies of one patch, as on each of several control planes.
	text string

	// accountedFor is set once the patch has been applied, or has given way to its twin for a newer format.
	accountedFor bool
	// unmatched is the format of a document that had the patch's kind, but not its version.
	unmatched string
	// ignored explains a field that has no effect, in a patch that was applied.
	ignored string
}

// obsolete reports whether a patch is for a format that no supported kubeadm reads. kind drops such
// patches, so old configs keep flags in them that would now stop a component from starting.
func (r *renderer) obsolete(p *userPatch) bool {
	if r.PatchRules == record.OriginalPatchRules && p.merge != nil {
		return false
	}
	group, version := path.Split(p.apiVersion)
	return group == kubeadmGroup+"/" && version < v1beta3
}

// collectPatches returns the patches in the order in which they apply.
func collectPatches(desired *config.Cluster) ([]*userPatch, error) {
	all, err := patchesOf(desired, everyNode)
	for i := 0; err == nil && i < len(desired.Nodes); i++ {
		var own []*userPatch
		own, err = patchesOf(desired, i)
		all = append(all, own...)
	}
	return all, err
}

func patchesOf(desired *config.Cluster, node int) (all []*userPatch, err error) {
	field := "kubeadmConfigPatches"
	merges, operations := desired.KubeadmConfigPatches, desired.KubeadmConfigPatchesJSON6902
	if node != everyNode {
		field = fmt.Sprintf("nodes[%d].%s", node, field)
		merges, operations = desired.Nodes[node].KubeadmConfigPatches, desired.Nodes[node].KubeadmConfigPatchesJSON6902
	}
	for i, text := range merges {
		documents, err := patch.ParseMerges(text)
		if err != nil {
			return nil, err
		}
		place := desired.Locate(fmt.Sprintf("%s[%d]", field, i))
		for _, document := range documents {
			p := &userPatch{place: place, node: node, merge: document, text: fmt.Sprint(document)}
			p.kind, _ = document["kind"].(string)
			p.apiVersion, _ = document["apiVersion"].(string)
			all = append(all, p)
		}
	}
	for i, each := range operations {
		parsed, err := patch.ParseOperations(each.Patch)
		if err != nil {
			return nil, err
		}
		all = append(all, &userPatch{
			place: desired.Locate(fmt.Sprintf("%sJSON6902[%d]", field, i)), node: node,
			kind: each.Kind, apiVersion: path.Join(each.Group, each.Version), operations: parsed, text: fmt.Sprint(each),
		})
	}
	return all, nil
}

// formatFor chooses the newest format that kubeadm has. JSON patches cannot be converted,
// though, so one that is written for the format that kind would use keeps us to that.
func (r *renderer) formatFor(version kubeversion.Version) string {
	hasJSONPatch := func(apiVersions ...string) bool {
		return slices.ContainsFunc(r.patches, func(p *userPatch) bool {
			isKubeadms := slices.Contains([]string{clusterKind, initKind, joinKind}, p.kind)
			return p.merge == nil && isKubeadms && slices.Contains(apiVersions, p.apiVersion)
		})
	}
	onlyOlder := hasJSONPatch("", kubeadmGroup+"/"+v1beta3) && !hasJSONPatch(kubeadmGroup+"/"+v1beta4)
	if version.Minor < 31 || (version.Minor < 36 && onlyOlder) {
		return v1beta3
	}
	return v1beta4
}

// patched returns a typed document with the cluster's patches applied, and then those of the given nodes.
func (d defaults) patched(typed any, nodes ...int) (patch.Object, error) {
	document, err := patch.Convert[patch.Object](typed)
	if err != nil {
		return nil, err
	}
	kind, apiVersion := fmt.Sprint(document["kind"]), fmt.Sprint(document["apiVersion"])
	nodes = slices.Compact(append([]int{everyNode}, nodes...))
	for _, node := range nodes {
		for _, p := range d.patches {
			if p.node != node || p.kind != kind || d.obsolete(p) || !d.selects(p, apiVersion, nodes) {
				continue
			}
			if p.merge != nil {
				document = d.merge(document, d.withoutEmptyLists(d.upgrade(p.merge)))
				p.ignored = ignoredField(p)
				continue
			}
			document, err = d.applyOperations(p, document)
			if _, pastLimit := errors.AsType[*limit.Error](err); pastLimit {
				return nil, fmt.Errorf("%s: %w", p.place, err)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: the patch does not fit %s %s: %w; "+
					"'--dry-run -v 2' without it shows the document", p.place, apiVersion, kind, err)
			}
		}
	}
	// Old patches name their target in metadata, which kubeadm has no field for.
	return without(document, "metadata"), nil
}

// applyOperations gives a JSON patch that does not fit a second try, with the fields that only kind's documents have.
func (d defaults) applyOperations(p *userPatch, document patch.Object) (patch.Object, error) {
	patched, err := p.operations.Apply(document)
	if _, pastLimit := errors.AsType[*limit.Error](err); err == nil || pastLimit {
		return patched, err
	}
	kinds := patch.Object{"metadata": patch.Object{"name": "config"}}
	switch {
	case p.kind == initKind && d.Config.Networking.KubeProxyMode == config.NoProxy:
		kinds["skipPhases"] = []any{"preflight", "addon/kube-proxy"}
	case p.kind == initKind || p.kind == joinKind:
		kinds["skipPhases"] = []any{"preflight"}
	}
	maps.Copy(kinds, document)
	return p.operations.Apply(kinds)
}

// selects reports whether a patch applies to a document of its kind, and notes the outcome for the warnings.
func (d defaults) selects(p *userPatch, apiVersion string, nodes []int) bool {
	// The formats of kubeadm sort by age.
	bothKubeadms := path.Dir(p.apiVersion) == kubeadmGroup && path.Dir(apiVersion) == kubeadmGroup
	convertible := p.merge != nil && bothKubeadms && p.apiVersion < apiVersion
	isNewerTwin := func(twin *userPatch) bool {
		sameScope := slices.Contains(nodes, twin.node) && twin.kind == p.kind && (twin.merge == nil) == (p.merge == nil)
		between := convertible && twin.apiVersion > p.apiVersion && twin.apiVersion < apiVersion
		return sameScope && (twin.apiVersion == apiVersion || between)
	}
	exact := p.apiVersion == "" || p.apiVersion == apiVersion
	matches := exact || convertible
	hasTwin := !exact && slices.ContainsFunc(d.patches, isNewerTwin)
	p.accountedFor = p.accountedFor || matches || hasTwin
	p.unmatched = apiVersion
	return matches && !hasTwin
}

func ignoredField(p *userPatch) string {
	skipped, _ := p.merge["skipPhases"].([]any)
	switch {
	case patch.Get(p.merge, "apiServer", "timeoutForControlPlane") != nil:
		return "timeoutForControlPlane has no effect; use --timeout"
	case p.kind != initKind && slices.ContainsFunc(skipped, func(phase any) bool { return phase != "preflight" }):
		return "skipPhases has no effect here; put it in an " + initKind
	}
	return ""
}

// warnings names each patch that had no effect.
func (r *renderer) warnings() (warnings []string) {
	for _, p := range r.patches {
		if p.ignored != "" {
			warnings = append(warnings, p.place+": "+p.ignored)
		}
		clusterWide := p.kind == clusterKind || p.kind == proxyKind
		isUsedCopy := func(other *userPatch) bool { return other.accountedFor && other.text == p.text }
		if p.accountedFor || (clusterWide && slices.ContainsFunc(r.patches, isUsedCopy)) {
			continue
		}
		var reason string
		switch {
		case r.obsolete(p):
			reason = fmt.Sprintf("it is for %s, which kind ignores too; remove it, or update it to %s",
				p.apiVersion, r.formatFor(r.first.Version))
		case p.unmatched != "":
			reason = fmt.Sprintf("it is for %s, and this cluster uses %s", p.apiVersion, p.unmatched)
		case p.kind == proxyKind && r.Config.Networking.KubeProxyMode == config.NoProxy:
			reason = "there is no kube-proxy"
		case clusterWide:
			reason = "only the first control plane's is used; move it to the top of the config"
		case p.kind == initKind:
			reason = "only the first control plane is initialised; use kind: " + joinKind
		case p.kind == joinKind:
			reason = "the first control plane does not join; use kind: " + initKind
		default:
			reason = fmt.Sprintf("its kind must be one of %s, %s, %s, %s and %s",
				clusterKind, initKind, joinKind, kubeletKind, proxyKind)
		}
		kind := cmp.Or(p.kind, "unnamed")
		warnings = append(warnings, fmt.Sprintf("%s: the %s patch has no effect: %s", p.place, kind, reason))
	}
	return warnings
}
