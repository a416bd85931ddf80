package crashloop

import (
	"slices"
	"strings"
	"testing"
)

func TestACrashSaysWhatToDo(t *testing.T) {
	for want, crash := range map[string]Crash{
		"etcd has exited on node a, and has printed nothing; check":  {Exits: 1, Output: " \n"},
		"etcd has exited 2 times on node a; its last lines:\n  | no": {Exits: 2, Output: "no\n"},
		"etcd has exited 3 times on node a; fix what its last lines": {Exits: 3, Output: "no", Looping: true},
	} {
		crash.Node, crash.Component = "a", "etcd"
		if got := crash.Error(); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestNeedReachesOnlyItsOwnContext(t *testing.T) {
	var needed []string
	ctx := WithNeeds(t.Context(), func(node string) { needed = append(needed, node) })
	Need(ctx, "a")
	Need(t.Context(), "b")
	if !slices.Equal(needed, []string{"a"}) {
		t.Errorf("got %v", needed)
	}
}
