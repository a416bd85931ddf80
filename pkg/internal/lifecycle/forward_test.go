package lifecycle

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

func TestChoosePort(t *testing.T) {
	ports := []corev1.ServicePort{
		{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP},
		{Name: "https", Port: 443, Protocol: corev1.ProtocolTCP},
		{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP},
	}
	const clusterIP, listed = "10.96.0.9", "has the ports 80/tcp, 443/tcp, 53/udp"
	for _, test := range []struct {
		clusterIP, meant string
		protocol         config.Protocol
		want             string
	}{
		{clusterIP, "https", config.TCP, "443 <nil>"},
		{clusterIP, "80", config.TCP, "80 <nil>"},
		{clusterIP, "", config.UDP, "53 <nil>"},
		{clusterIP, "", config.TCP, listed},
		{clusterIP, "dns", config.TCP, listed},
		{corev1.ClusterIPNone, "80", config.TCP, "80 <nil>"},
	} {
		service := &corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: test.clusterIP, Ports: ports}}
		if got := fmt.Sprintln(choosePort(service, test.meant, test.protocol)); !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestAServiceWithoutPorts(t *testing.T) {
	headless := corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}
	for _, test := range []struct {
		spec        corev1.ServiceSpec
		meant, want string
	}{
		{headless, "5432", "5432 <nil>"},
		{headless, "", "declares no ports"},
		{corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "db.example"}, "80", "name for db.example"},
	} {
		got := fmt.Sprintln(choosePort(&corev1.Service{Spec: test.spec}, test.meant, config.TCP))
		if !strings.Contains(got, test.want) {
			t.Errorf("%q: got %s, want %s", test.meant, got, test.want)
		}
	}
}

func TestChooseContainerPort(t *testing.T) {
	having := func(name string, number int32) []corev1.Container {
		return []corev1.Container{{Ports: []corev1.ContainerPort{{Name: name, ContainerPort: number, Protocol: "TCP"}}}}
	}
	pod := corev1.PodSpec{Containers: having("http", 80), InitContainers: having("sidecar", 9090)}
	const listed = "the deployment web has the ports 80/tcp, 9090/tcp; name one as deployment/web:PORT"
	for meant, want := range map[string]string{
		"http": "80 <nil>", "sidecar": "9090 <nil>", "6060": "6060 <nil>", "": listed, "0": listed, "70000": listed,
	} {
		got := fmt.Sprintln(chooseContainerPort(provider.Workload{Kind: "deployment", Name: "web"}, pod, meant, config.TCP))
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", meant, got, want)
		}
	}
}
