package container

import (
	"archive/tar"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// mockContainer is a container of a mockEngine. Its name is its ID.
type mockContainer struct {
	container.CreateRequest
	state     string
	endpoints map[string]*network.EndpointSettings
	mounts    []container.MountPoint
	files     map[string]string
	boots     int
	// A slow container outlasts its stop signal, and a frozen one SIGKILL too.
	slow, frozen, halting, killed bool
	// deaf is how many signals it drops.
	deaf int
}

// mockEngine serves as much of Docker's API as the provider uses to stop, start and repair.
type mockEngine struct {
	mu         sync.Mutex
	containers map[string]*mockContainer
	// requests are as in "POST /containers/c-worker/kill".
	requests []string
	// refuse, if set, sees each request first, and fails it by returning a reason.
	refuse  func(request string) string
	outputs []string
	cluster *clusterProvider
	// weights has the cpu.weight that the runtime makes of a container's shares.
	weights map[int64]string
}

type mockRequest struct {
	http.ResponseWriter
	*http.Request
	c *mockContainer
}

func newMockEngine(t *testing.T) *mockEngine {
	m := &mockEngine{containers: map[string]*mockContainer{}}
	mux := http.NewServeMux()
	for pattern, handle := range m.routes() {
		method, path, _ := strings.Cut(pattern, " ")
		serve := func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, handle) }
		mux.HandleFunc(method+" /v1.45"+path, serve)
	}
	mux.HandleFunc("/_ping", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", "1.45") })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	host := "tcp://" + server.Listener.Addr().String()
	api, err := client.NewClientWithOpts(client.WithHost(host), client.WithVersion("1.45"))
	if err != nil {
		t.Fatal(err)
	}
	m.cluster = &clusterProvider{
		client: engineClient{&engine.Engine{Client: api}}, Options: provider.Options{Cluster: "c"},
		images: map[string]nodeimage.Image{"node": {Name: "node"}},
	}
	return m
}

func (m *mockEngine) serve(w http.ResponseWriter, r *http.Request, handle func(mockRequest) any) {
	request := r.Method + " " + strings.TrimPrefix(r.URL.Path, "/v1.45")
	if m.refuse != nil {
		if reason := m.refuse(request); reason != "" {
			http.Error(w, reason, http.StatusInternalServerError)
			return
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests = append(m.requests, request)
	c := m.containers[r.PathValue("name")]
	if c == nil && r.PathValue("name") != "" {
		http.Error(w, "no such container", http.StatusNotFound)
	} else if answer := handle(mockRequest{w, r, c}); answer != nil {
		_ = json.NewEncoder(w).Encode(answer)
	}
}

func bodyOf[T any](r mockRequest) (body T) {
	_ = json.NewDecoder(r.Body).Decode(&body)
	return body
}

//nolint:unparam // Some routes have no answer.
func (m *mockEngine) routes() map[string]func(mockRequest) any {
	return map[string]func(mockRequest) any{
		"GET /version":  func(mockRequest) any { return struct{}{} },
		"GET /info":     func(mockRequest) any { return m.info() },
		"GET /networks": func(mockRequest) any { return []network.Summary{} },
		"GET /networks/kind": func(mockRequest) any {
			pools := []network.IPAMConfig{{Subnet: "172.18.0.0/16"}, {Subnet: "fd00::/64"}}
			return network.Inspect{Name: "kind", IPAM: network.IPAM{Config: pools}}
		},
		"POST /networks/kind/connect": func(r mockRequest) any {
			options := bodyOf[network.ConnectOptions](r)
			m.containers[options.Container].connect(options.EndpointConfig)
			return nil
		},
		"POST /networks/kind/disconnect": func(r mockRequest) any {
			m.containers[bodyOf[network.DisconnectOptions](r).Container].endpoints = nil
			return nil
		},
		"GET /containers/json":        m.list,
		"POST /containers/create":     m.create,
		"GET /containers/{name}/json": m.inspect,
		"POST /containers/{name}/update": func(r mockRequest) any {
			change := bodyOf[container.UpdateConfig](r)
			r.c.HostConfig.RestartPolicy = cmp.Or(change.RestartPolicy, r.c.HostConfig.RestartPolicy)
			r.c.HostConfig.CPUShares = cmp.Or(change.CPUShares, r.c.HostConfig.CPUShares)
			return struct{}{}
		},
		"POST /containers/{name}/start": func(r mockRequest) any {
			r.c.state, r.c.halting, r.c.killed = container.StateRunning, false, false
			r.c.boots++
			return nil
		},
		"POST /containers/{name}/unpause": func(r mockRequest) any { r.c.state = container.StateRunning; return nil },
		"POST /containers/{name}/kill": func(r mockRequest) any {
			if r.c.deaf > 0 {
				r.c.deaf--
				return nil
			}
			r.c.halting, r.c.killed = true, r.URL.Query().Get("signal") == "SIGKILL"
			r.c.settle()
			return nil
		},
		"POST /containers/{name}/wait": func(r mockRequest) any { m.awaitExit(r); return container.WaitResponse{} },
		"DELETE /containers/{name}": func(r mockRequest) any {
			r.c.halting, r.c.killed = true, true
			r.c.settle()
			if r.c.state == container.StateRunning {
				const reason = "tried to kill container, but did not receive an exit event"
				http.Error(r, reason, http.StatusInternalServerError)
				return nil
			}
			delete(m.containers, r.PathValue("name"))
			return nil
		},
		"POST /containers/{name}/attach": func(r mockRequest) any {
			return stream(r, "Reached target Multi-User System\n", false)
		},
		"PUT /containers/{name}/archive": m.copyIn,
		"POST /containers/{name}/exec":   m.exec,
		"POST /exec/{index}/start": func(r mockRequest) any {
			var index int
			_, _ = fmt.Sscan(r.PathValue("index"), &index)
			return stream(r, m.outputs[index], true)
		},
		"GET /exec/{index}/json": func(mockRequest) any { return container.ExecInspect{} },
	}
}

func (r mockRequest) Header() http.Header { return r.ResponseWriter.Header() }

func (r mockRequest) Write(data []byte) (int, error) { return r.ResponseWriter.Write(data) }

func (c *mockContainer) settle() {
	if c.halting && !c.frozen && (c.killed || !c.slow) {
		c.state = container.StateExited
	}
}

func (m *mockEngine) awaitExit(r mockRequest) {
	for r.c.state != container.StateExited && r.Context().Err() == nil {
		m.mu.Unlock()
		time.Sleep(time.Millisecond)
		m.mu.Lock()
	}
}

// connect gives the addresses that are asked for, or else others.
func (c *mockContainer) connect(asked *network.EndpointSettings) {
	endpoint := &network.EndpointSettings{IPAMConfig: asked.IPAMConfig, MacAddress: asked.MacAddress}
	endpoint.IPAddress, endpoint.GlobalIPv6Address = "172.18.0.5", "fd00::5"
	if fixed := asked.IPAMConfig; fixed != nil && fixed.IPv4Address != "" {
		endpoint.IPAddress = fixed.IPv4Address
	}
	if fixed := asked.IPAMConfig; fixed != nil && fixed.IPv6Address != "" {
		endpoint.GlobalIPv6Address = fixed.IPv6Address
	}
	c.endpoints = map[string]*network.EndpointSettings{"kind": endpoint}
}

func (m *mockEngine) list(r mockRequest) any {
	desired, _ := filters.FromJSON(r.URL.Query().Get("filters"))
	found := []container.Summary{}
	for name, c := range m.containers {
		if desired.MatchKVList("label", c.Labels) {
			summary := container.Summary{
				ID: name, Names: []string{"/" + name}, Image: c.Image, Labels: c.Labels, State: c.state,
			}
			summary.NetworkSettings = &container.NetworkSettingsSummary{Networks: c.endpoints}
			summary.HostConfig.NetworkMode = string(c.HostConfig.NetworkMode)
			found = append(found, summary)
		}
	}
	return found
}

func (m *mockEngine) create(r mockRequest) any {
	name := r.URL.Query().Get("name")
	if name == "" {
		name = fmt.Sprint("unnamed", len(m.requests))
	}
	if m.containers[name] != nil {
		http.Error(r, "the name is already in use", http.StatusConflict)
		return nil
	}
	c := &mockContainer{CreateRequest: bodyOf[container.CreateRequest](r), state: container.StateCreated}
	c.files = map[string]string{}
	if c.NetworkingConfig != nil {
		c.connect(c.NetworkingConfig.EndpointsConfig["kind"])
	}
	if c.Volumes != nil {
		c.mounts = []container.MountPoint{{Type: "volume", Destination: "/var"}}
	}
	m.containers[name] = c
	return container.CreateResponse{ID: name}
}

func (m *mockEngine) inspect(r mockRequest) any {
	paused := r.c.state == container.StatePaused
	state := &container.State{Status: r.c.state, Running: paused || r.c.state == container.StateRunning, Paused: paused}
	base := container.ContainerJSONBase{ID: r.PathValue("name"), Image: r.c.Image, State: state}
	base.HostConfig = r.c.HostConfig
	return container.InspectResponse{
		ContainerJSONBase: &base, Config: r.c.Config, Mounts: r.c.mounts,
		NetworkSettings: &container.NetworkSettings{Networks: r.c.endpoints},
	}
}

func (m *mockEngine) copyIn(r mockRequest) any {
	for entries := tar.NewReader(r.Body); ; {
		header, err := entries.Next()
		if err != nil {
			return nil
		}
		data, _ := io.ReadAll(entries)
		r.c.files["/"+header.Name] = string(data)
	}
}

func (m *mockEngine) exec(r mockRequest) any {
	output, args := "", bodyOf[container.ExecOptions](r).Cmd
	switch {
	case slices.Contains(args, initState) && r.c.halting:
		output = "stopping\n"
	case slices.Contains(args, thawScript):
		thawed := m.containers[args[len(args)-1]]
		thawed.frozen = false
		thawed.settle()
	case slices.Contains(args, "/sys/fs/cgroup/cpu.weight"):
		output = m.weights[r.c.HostConfig.CPUShares]
	case args[0] == "realpath":
		output = strings.ReplaceAll(args[len(args)-1], "/var/run", "/run") + "\x00"
	}
	m.outputs = append(m.outputs, output)
	return container.ExecCreateResponse{ID: fmt.Sprint(len(m.outputs) - 1)}
}

func stream(r mockRequest, output string, framed bool) any {
	_, _ = io.Copy(io.Discard, r.Body)
	conn, _, _ := http.NewResponseController(r.ResponseWriter).Hijack()
	_, _ = io.WriteString(conn, "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
	var w io.Writer = conn
	if framed {
		w = stdcopy.NewStdWriter(conn, stdcopy.Stdout)
	}
	_, _ = io.WriteString(w, output)
	go func() {
		defer conn.Close()
		// A console that ended would mean that its container has stopped.
		if !framed {
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	return nil
}

// with works on a container while no request does.
func (m *mockEngine) with(name string, do func(*mockContainer)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do(m.containers[name])
}

func (m *mockEngine) get(name string) (copied mockContainer) {
	m.with(name, func(c *mockContainer) { copied = *c })
	return copied
}

func (m *mockEngine) names() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.containers))
}

// takeRequests returns those since the last call.
func (m *mockEngine) takeRequests() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	taken := m.requests
	m.requests = nil
	return taken
}

// info has cgroup v2 where there are weights.
func (m *mockEngine) info() system.Info {
	info := system.Info{
		CgroupVersion: "1", NCPU: 4, MemTotal: 8 << 30, CPUShares: true, CPUCfsQuota: true, MemoryLimit: true,
	}
	if m.weights != nil {
		info.CgroupVersion = "2"
	}
	return info
}
