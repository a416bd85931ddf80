package planner

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
)

var allNames = strings.Fields("cp1 cp2 cp3 cp4 cp5 w1 w2 w3")

// model has each node's condition, as [observed] takes it.
type model map[string]string

func (w model) String() string {
	var words []string
	for _, name := range allNames {
		if condition, there := w[name]; there {
			words = append(words, name+":"+condition)
		}
	}
	return strings.Join(words, " ")
}

func (w model) hasQuorum() bool {
	var voters, up int
	for name, condition := range w {
		if roleOf(name) == config.ControlPlane && condition != "joining" {
			voters++
			if condition == "" || condition == "leaving" {
				up++
			}
		}
	}
	return 2*up > voters
}

func someNames(random *rand.Rand, from []string) []string {
	return slices.DeleteFunc(slices.Clone(from), func(string) bool { return random.IntN(2) == 0 })
}

func randomCase(seed uint64) (model, Goal) {
	random := rand.New(rand.NewPCG(seed, 0))
	w := model{"cp1": ""}
	present := append(someNames(random, allNames[1:]), "cp1")
	for _, name := range present[:len(present)-1] {
		w[name] = []string{"", "", "", "", "stopped", "gone", "sick", "joining", "leaving"}[random.IntN(9)]
	}
	if random.IntN(3) == 0 {
		return w, Goal{Remove: append(someNames(random, present), present[0])}
	}
	desired := someNames(random, allNames)
	if first := allNames[random.IntN(5)]; !slices.Contains(desired, first) {
		desired = append(desired, first)
	}
	return w, Goal{Config: configOf(strings.Join(desired, " ")), Prune: random.IntN(2) == 0}
}

func (w model) heal(names []string) {
	for _, name := range names {
		w[name] = ""
	}
}

func (w model) remove(goal Goal, nodes []*observe.Node) error {
	for _, n := range nodes {
		pruned := goal.Prune && !slices.Contains(goal.Config.NodeNames(), n.Name())
		if n.Joined() && !pruned && !slices.Contains(goal.Remove, n.Name()) {
			return fmt.Errorf("%s is removed unasked", n.Name())
		}
		delete(w, n.Name())
		if !w.hasQuorum() {
			return fmt.Errorf("the quorum goes with %s", n.Name())
		}
	}
	return nil
}

// play carries a change out on the model, and fails at any step that would do harm.
func (w model) play(goal Goal, change Change) error {
	before := observed(w.String())
	if err := w.remove(goal, InLeavingOrder(before, change.Clear)); err != nil {
		return err
	}
	for _, name := range change.Join {
		for other, condition := range w {
			bothVote := roleOf(name) == config.ControlPlane && roleOf(other) == config.ControlPlane
			if other == name || (bothVote && condition != "") {
				return fmt.Errorf("%s joins beside %s:%s", name, other, condition)
			}
		}
		w[name] = ""
	}
	w.heal(change.Adopt)
	return w.remove(goal, InLeavingOrder(before, change.Remove))
}

// plan starts and restores nodes as it is told to, and plans again after each.
func (w model) plan(t *testing.T, goal Goal, origin string) (Change, error) {
	change, err := Plan(goal, observed(w.String()))
	if change.NeedsStart {
		w.heal(change.Start)
		// Starting a control plane may show a stopped one to be needed no longer, but never the reverse.
		change, err = Plan(goal, observed(w.String()))
		if len(change.Start) > 0 {
			t.Fatalf("%s: %q are left stopped", origin, change.Start)
		}
	}
	if len(change.Restore) > 0 && !change.NeedsStart {
		w.heal(change.Restore)
		return Plan(goal, observed(w.String()))
	}
	return change, err
}

func TestAcceptedPlansAreSafeAndLeaveNothingToDo(t *testing.T) {
	var carriedOut, refused int
	for seed := range uint64(5000) {
		w, goal := randomCase(seed)
		before := fmt.Sprintf("seed %d, from %q", seed, w)
		change, err := w.plan(t, goal, before)
		if err != nil || change.NeedsStart {
			refused++
			continue
		}
		if err := w.play(goal, change); err != nil {
			t.Fatalf("%s: %s: %v", before, summary(change), err)
		}
		carriedOut++
		if goal.Config == nil {
			if slices.ContainsFunc(goal.Remove, func(name string) bool { _, there := w[name]; return there }) {
				t.Fatalf("%s: %q is left after removing %q", before, w, goal.Remove)
			}
			continue
		}
		again, err := Plan(goal, observed(w.String()))
		left, size := summary(again), len(goal.Config.Nodes)+len(change.Extra)
		if err != nil || left != summary(Change{Extra: change.Extra}) || len(w) != size {
			t.Fatalf("%s: %s leaves %q, and then %q, %v", before, summary(change), w, left, err)
		}
	}
	// A planner that refused everything, or nothing, would pass the rest.
	if carriedOut < 2500 || refused < 250 {
		t.Errorf("%d were carried out, and %d refused", carriedOut, refused)
	}
}
