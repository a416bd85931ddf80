package lifecycle

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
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
		{corev1.ClusterIPNone, "80", config.TCP, "is headless"},
	} {
		service := &corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: test.clusterIP, Ports: ports}}
		if got := fmt.Sprintln(choosePort(service, test.meant, test.protocol)); !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}
