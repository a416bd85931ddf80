package kubelet

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// runtime is a node whose containers end at their signal, except those named "deaf".
type runtime struct {
	node.Absent
	began time.Time

	mu         sync.Mutex
	containers []container
	events     []string
}

func (r *runtime) log(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, fmt.Sprint(time.Since(r.began), " ", fmt.Sprintf(format, args...)))
}

func (r *runtime) Run(ctx context.Context, command node.Command) error {
	switch name, args := command.Args[3], command.Args[4:]; name {
	case listScript.Name:
		return json.NewEncoder(command.Stdout).Encode(struct{ Containers []container }{r.containers})
	case podAddressScript.Name:
		fmt.Fprintln(command.Stdout, "fd00::7")
	case execHookScript.Name:
		words, _ := io.ReadAll(command.Stdin)
		r.log("exec %s %q", args[0], words)
		if strings.HasPrefix(string(words), "hang") {
			<-ctx.Done()
			return ctx.Err()
		}
	case stopContainersScript.Name:
		for _, arg := range args {
			id, _, _ := strings.Cut(arg, ":")
			r.log("stop %s", arg)
			if id == "deaf" {
				fmt.Fprintln(command.Stdout, id)
			}
			r.mu.Lock()
			r.containers = slices.DeleteFunc(r.containers, func(c container) bool { return c.ID == id })
			r.mu.Unlock()
		}
	}
	return nil
}

func (r *runtime) Dial(_ context.Context, _, address string) (net.Conn, error) {
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		if request, err := http.ReadRequest(bufio.NewReader(server)); err == nil {
			r.log("GET %s %s %s", address, request.URL, request.Header.Get("Reason"))
			fmt.Fprint(server, "HTTP/1.1 204 No Content\r\n\r\n")
		}
	}()
	return client, nil
}

func running(namespace, name, grace, hook string) (c container) {
	c.ID, c.Metadata.Name, c.Labels.Namespace, c.Labels.Pod = name, name, namespace, name
	c.Annotations.GracePeriod = grace
	c.Annotations.PreStop = hook
	c.Annotations.Ports = `[{"name": "web", "containerPort": 8080}]`
	return c
}

func TestPodsStopAsTheirSpecsAskWithinTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &runtime{began: time.Now(), containers: []container{
			running("kube-system", "etcd", "30", ""),
			running("kube-system", "users", "5", ""),
			running("a", "coredns", "", ""),
			running("a", "deaf", "3600", ""),
			running("a", "sleeps", "30", `{"sleep": {"seconds": 10}}`),
			running("a", "execs", "30", `{"exec": {"command": ["sh", "-c", "a b"]}}`),
			running("a", "hangs", "20", `{"exec": {"command": ["hang"]}}`),
			running("a", "gets", "30", `{"httpGet": {"port": "web", "path": "/quit?now",
				"httpHeaders": [{"name": "Reason", "value": "stop"}]}}`),
		}}
		outcome, err := StopPods(t.Context(), r, time.Now().Add(time.Minute))
		slices.Sort(r.events)
		want := []string{
			"0s GET [fd00::7]:8080 /quit?now stop", `0s exec execs "sh\x00-c\x00a b\x00"`, `0s exec hangs "hang\x00"`,
			"0s stop coredns:30", "0s stop deaf:60", "0s stop execs:30", "0s stop gets:30", "0s stop users:5",
			"10s stop sleeps:20", "20s stop hangs:2",
		}
		if !slices.Equal(r.events, want) || err != nil {
			t.Errorf("got %q, %v", r.events, err)
		}
		const failures = "{[a/deaf] [a/hangs, container hangs: the hook did not end within the grace period] 0s}"
		if got := fmt.Sprint(outcome); got != failures {
			t.Errorf("got %s", got)
		}
	})
}
