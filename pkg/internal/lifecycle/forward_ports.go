package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// resolveTarget finds the Service or the workload, and the port that the user means.
func (a *addForward) resolveTarget(ctx context.Context) error {
	if a.desired.Workload != (provider.Workload{}) {
		return a.resolveWorkload(ctx)
	}
	namespace, name, isService := strings.Cut(a.desired.Service, "/")
	if !isService {
		return nil
	}
	service, err := a.via().API.Services(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return explainMissing(err, "Service", namespace, name)
	}
	a.desired.Port, err = choosePort(service, a.targetPort, a.desired.Protocol)
	return err
}

func (a *addForward) resolveWorkload(ctx context.Context) error {
	w := &a.desired.Workload
	spec, selector, err := a.via().API.PodsOf(ctx, w.Namespace, w.Kind, w.Name)
	if err != nil {
		return explainMissing(err, w.Kind, w.Namespace, w.Name)
	}
	w.Selector = selector
	a.desired.Port, err = chooseContainerPort(*w, spec, a.targetPort, a.desired.Protocol)
	return err
}

func explainMissing(err error, kind, namespace, name string) error {
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no %s %q in the namespace %q; create it first, or give its --namespace",
			kind, name, namespace)
	}
	return err
}

// choosePort returns the number of the port that the user means.
func choosePort(service *corev1.Service, meant string, protocol config.Protocol) (int32, error) {
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return 0, fmt.Errorf("the Service %s is only another name for %s; connect to that directly",
			service.Name, service.Spec.ExternalName)
	}
	// Only a headless Service can have no ports.
	if number, isNumber := portNumber(meant); isNumber && len(service.Spec.Ports) == 0 {
		return number, nil
	}
	return pickPort("the Service "+service.Name, "svc/"+service.Name, service.Spec.Ports, meant, protocol)
}

// chooseContainerPort takes any number, since a pod need not declare its ports.
func chooseContainerPort(
	w provider.Workload, pod corev1.PodSpec, meant string, protocol config.Protocol,
) (int32, error) {
	if number, isNumber := portNumber(meant); isNumber {
		return number, nil
	}
	var declared []corev1.ServicePort
	for _, container := range slices.Concat(pod.Containers, pod.InitContainers) {
		for _, port := range container.Ports {
			declared = append(declared, corev1.ServicePort{Name: port.Name, Port: port.ContainerPort, Protocol: port.Protocol})
		}
	}
	return pickPort("the "+w.Kind+" "+w.Name, w.Kind+"/"+w.Name, declared, meant, protocol)
}

func portNumber(text string) (_ int32, isNumber bool) {
	number, err := strconv.ParseUint(text, 10, 16)
	return int32(number), err == nil && number > 0
}

// pickPort takes the owner of the ports as a message names it, and as the command line does.
func pickPort(owner, target string, ports []corev1.ServicePort, meant string, protocol config.Protocol) (int32, error) {
	var matching []int32
	var listed []string
	for _, port := range ports {
		own := config.Protocol(port.Protocol)
		listed = append(listed, portName(port.Port, own))
		if own == protocol && slices.Contains([]string{"", port.Name, fmt.Sprint(port.Port)}, meant) {
			matching = append(matching, port.Port)
		}
	}
	if len(matching) == 1 {
		return matching[0], nil
	}
	if len(ports) == 0 {
		return 0, fmt.Errorf("%s declares no ports; give the port's number, from 1 to 65535, as %s:PORT", owner, target)
	}
	return 0, fmt.Errorf("%s has the ports %s; name one as %s:PORT, and for UDP, write the host's port as PORT/udp",
		owner, strings.Join(listed, ", "), target)
}
