package kubelet

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

func TestScripts(t *testing.T) {
	// Shell functions stand in for a node's commands. With grep among them, no real cgroup is found or thawed.
	const crictl = `crictl() { case $* in
  "inspect "*deaf) echo 137 ;; "inspect "*gone) return 1 ;; "inspect "*) echo 0 ;;
  *stop*gone) return 1 ;; "ps --quiet --name "*) echo etcd ;; *stop*etcd) echo "stopped etcd" ;;
esac; }
xargs() { :; }; grep() { :; }; journalctl() { :; }
`
	for _, test := range []struct {
		script          node.ShellScript
		args            []string
		systemctl, want string
	}{
		{stopContainersScript, []string{"a:1", "deaf:1", "gone:1"}, "true", "deaf\n<nil>"},
		{stopSystemScript, []string{"false"}, "true", "<nil>"},
		{stopSystemScript, []string{"false"}, "false", "stopped etcd\n<nil>"},
		{stopSystemScript, []string{"true"}, "true", "stopped etcd\n<nil>"},
		{startScript, []string{"kubelet.service"}, "true", "<nil>"},
		{startScript, []string{"kubelet.service"}, `[ "$1" = cat ]`, "exit status 1"},
		{startScript, []string{"kubelet.service"}, `[ "$1" != start ]`, "exit status 65"},
	} {
		test.script.Source = crictl + "systemctl() { " + test.systemctl + "; }\n" + test.script.Source
		args := test.script.Args(test.args...)
		output, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput()
		if got := fmt.Sprint(string(output), err); got != test.want {
			t.Errorf("%s %q: got %q, want %q", test.script.Name, test.args, got, test.want)
		}
	}
}
