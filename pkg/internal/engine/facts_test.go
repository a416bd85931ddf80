package engine

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestRootlessEnginesAreToldSo(t *testing.T) {
	for _, test := range []struct{ component, security, want string }{
		{"Engine", "name=rootless", "this Docker is rootless"},
		{"Podman Engine", "name=rootless", "this Podman is rootless"},
		{"Podman Engine", "name=seccomp", "<nil>"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Api-Version", "1.45")
			_, _ = fmt.Fprintf(w, `{"SecurityOptions": [%q], "Components": [{"Name": %q}]}`, test.security, test.component)
		}))
		t.Setenv(PodmanHostVariable, "tcp://"+server.Listener.Addr().String())
		e, err := ConnectPodman(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(e.CheckUsable(t.Context())); !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
		server.Close()
	}
}

func TestChoose(t *testing.T) {
	serve := func(status int) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
		}))
		t.Cleanup(server.Close)
		return "tcp://" + server.Listener.Addr().String()
	}
	up, other, down := serve(http.StatusOK), serve(http.StatusOK), serve(http.StatusInternalServerError)
	for _, test := range []struct{ named, variable, docker, podman, want string }{
		{docker: up, podman: other, want: "docker podman"},
		{docker: up, podman: up, want: "docker"},
		{docker: up, podman: down, want: "docker unreachable"},
		{docker: down, podman: up, want: "podman unreachable"},
		{docker: down, podman: down, want: "problem"},
		{variable: Podman, docker: up, podman: other, want: "podman"},
		{named: Docker, variable: Podman, docker: up, podman: other, want: "docker"},
		{named: "ssh", docker: up, podman: other, want: "problem"},
		{variable: "nerdctl", docker: up, podman: other, want: "problem"},
	} {
		t.Setenv("PATH", "")
		t.Setenv("DOCKER_HOST", test.docker)
		t.Setenv(PodmanHostVariable, test.podman)
		t.Setenv(ChoiceVariable, test.variable)
		set, err := Choose(t.Context(), test.named)
		var got []string
		for _, each := range set.Engines {
			got = append(got, each.Name)
		}
		if set.Unreachable != nil {
			got = append(got, "unreachable")
		}
		if _, ok := errors.AsType[*Problem](err); ok {
			got = append(got, "problem")
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
		set.Close()
	}
}
