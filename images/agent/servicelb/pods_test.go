//go:build linux

package servicelb

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/images/agent/kubeapi"
)

func fromYAML[T any](t *testing.T, text string) (value T) {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err := errors.Join(err, json.Unmarshal(data, &value)); err != nil {
		t.Fatal(err)
	}
	return value
}

func expectEndpoints(t *testing.T, endpoints []endpoint, want string) {
	t.Helper()
	var got []string
	for _, e := range endpoints {
		got = append(got, e.address.String()+"@"+e.node)
	}
	if fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestAWorkloadsPodMustBeReadyAndANamedOneMustRun(t *testing.T) {
	const ready = `conditions: [{type: Ready, status: "True"}]`
	pods := fromYAML[[]apiPod](t, `
- {spec: {nodeName: a}, status: {phase: Running, podIP: 10.0.0.1, `+ready+`}}
- {spec: {nodeName: b}, status: {phase: Running, podIP: 10.0.0.2, conditions: [{type: Ready, status: "False"}]}}
- {metadata: {deletionTimestamp: now}, status: {phase: Running, podIP: 10.0.0.3, `+ready+`}}
- {status: {phase: Succeeded, podIP: 10.0.0.4}}
- {status: {phase: Pending}}`)
	expectEndpoints(t, podEndpoints(pods, 80, true), "[10.0.0.1:80@a]")
	expectEndpoints(t, podEndpoints(pods, 80, false), "[10.0.0.1:80@a 10.0.0.2:80@b 10.0.0.3:80@]")
}

func TestAHeadlessServiceLeadsToTheTargetPortsOfItsReadyEndpoints(t *testing.T) {
	all := fromYAML[[]endpointSlice](t, `
- ports: [{name: dns, port: 5353}, {name: sql, port: 5432}]
  endpoints:
  - {addresses: [10.0.0.1], nodeName: a, conditions: {ready: true}}
  - {addresses: [10.0.0.2], nodeName: b, conditions: {ready: false}}
- {ports: [{name: sql, port: 6432}], endpoints: [{addresses: ["fd00::3"]}, {addresses: [db.example]}]}`)
	service := fromYAML[apiService](t,
		`spec: {ports: [{name: dns, port: 53, protocol: UDP}, {name: sql, port: 53, protocol: TCP}]}`)
	expectEndpoints(t, headlessEndpoints(service, all, "tcp", 53), "[10.0.0.1:5432@a [fd00::3]:6432@]")
	expectEndpoints(t, headlessEndpoints(service, all, "udp", 53), "[10.0.0.1:5353@a]")
	expectEndpoints(t, headlessEndpoints(service, all, "tcp", 80), "[]")
	expectEndpoints(t, headlessEndpoints(apiService{}, all, "tcp", 80), "[10.0.0.1:80@a [fd00::3]:80@]")
}

func gatewayWithNodes(t *testing.T, addresses map[string]string) *gateway {
	nodes := map[string]kubeapi.Node{}
	for name, address := range addresses {
		nodes[name] = fromYAML[kubeapi.Node](t, fmt.Sprintf(`{metadata: {name: %s}, status: {
			addresses: [{type: InternalIP, address: %s}], conditions: [{type: Ready, status: "%s"}]}}`,
			name, address, map[string]string{"a": "True"}[name]))
	}
	g := &gateway{}
	g.setNodes(nodes)
	return g
}

func TestAPodIsReachedThroughItsOwnNode(t *testing.T) {
	g := gatewayWithNodes(t, map[string]string{"a": "192.0.2.1", "b": "192.0.2.2"})
	for _, test := range []struct{ address, node, want string }{
		{"10.0.0.1", "b", "192.0.2.2 <nil>"},
		{"10.0.0.1", "", "192.0.2.1 <nil>"},
		{"192.0.2.2", "", "192.0.2.2 <nil>"},
		{"10.0.0.1", "gone", "invalid IP no node leads to 10.0.0.1"},
		{"fd00::1", "a", "invalid IP no node leads to fd00::1"},
	} {
		hop, err := g.nextHop(endpoint{netip.AddrPortFrom(netip.MustParseAddr(test.address), 80), test.node})
		if got := fmt.Sprint(hop, " ", err); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestEndpointsTakeTurnsAndOneThatFailsIsPassedOver(t *testing.T) {
	g := gatewayWithNodes(t, map[string]string{"a": "127.0.0.1"})
	endpoints := []endpoint{{netip.MustParseAddrPort("192.0.2.9:80"), "gone"}}
	for range 2 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { listener.Close() })
		endpoints = append(endpoints, endpoint{netip.MustParseAddrPort(listener.Addr().String()), "a"})
	}
	reached := map[string]bool{}
	for range endpoints {
		server, err := g.dialAny("tcp", endpoints, nil)
		if err != nil {
			t.Fatal(err)
		}
		reached[server.RemoteAddr().String()] = true
		server.Close()
	}
	if len(reached) != 2 {
		t.Errorf("the connections went to %v", reached)
	}
}
