package kubelet

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// A hook's arguments come on standard input, and its output is dropped, since either may hold the pod's secrets.
var execHookScript = node.ShellScript{Name: "hook-exec", Source: `exec xargs -0 crictl exec "$1" >/dev/null 2>&1`}

// A pod on the host's network has no address of its own.
var podAddressScript = node.ShellScript{Name: "pod-address", Source: `
crictl inspectp --output=go-template --template='{{.status.network.ip}}' "$1"`}

func (s *stopping) runHook(ctx context.Context, c container, deadline time.Time) {
	if c.Annotations.PreStop == "" {
		return
	}
	ctx, cancel := context.WithDeadlineCause(ctx, deadline, errors.New("the hook did not end within the grace period"))
	defer cancel()
	if err := preStop(ctx, s, c); err != nil {
		failure := fmt.Sprintf("%s, container %s: %v", c.pod(), c.Metadata.Name, cmp.Or(context.Cause(ctx), err))
		s.mu.Lock()
		defer s.mu.Unlock()
		s.FailedHooks = append(s.FailedHooks, failure)
	}
}

func preStop(ctx context.Context, n node.Node, c container) error {
	var hook corev1.LifecycleHandler
	if err := json.Unmarshal([]byte(c.Annotations.PreStop), &hook); err != nil {
		return err
	}
	switch {
	case hook.Exec != nil:
		args := strings.NewReader(strings.Join(hook.Exec.Command, "\x00") + "\x00")
		if err := n.Run(ctx, node.Command{Args: execHookScript.Args(c.ID), Stdin: args}); err != nil {
			return errors.New("the hook's command failed")
		}
	case hook.HTTPGet != nil:
		return httpGet(ctx, n, c, hook.HTTPGet)
	case hook.Sleep != nil:
		select {
		case <-time.After(time.Duration(hook.Sleep.Seconds) * time.Second):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func httpGet(ctx context.Context, n node.Node, c container, action *corev1.HTTPGetAction) error {
	port, err := c.port(action.Port)
	if err != nil {
		return err
	}
	host := action.Host
	if host == "" {
		host, err = podAddressScript.Run(ctx, n, c.PodSandboxID)
		if err != nil {
			return node.WithoutCommand(err)
		}
	}
	address := net.JoinHostPort(cmp.Or(strings.TrimSpace(host), "localhost"), port)
	scheme := strings.ToLower(string(cmp.Or(action.Scheme, corev1.URISchemeHTTP)))
	url := scheme + "://" + address + "/" + strings.TrimPrefix(action.Path, "/")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return errors.New("the hook's path is not valid")
	}
	for _, header := range action.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	// The kubelet does not verify a pod's certificate either, and takes any answer.
	insecure := &tls.Config{InsecureSkipVerify: true}
	transport := &http.Transport{DialContext: n.Dial, TLSClientConfig: insecure, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, 10<<10)) // The hook may still be at work until its body ends.
	return nil
}

func (c container) port(port intstr.IntOrString) (string, error) {
	if port.IntValue() != 0 {
		return port.String(), nil
	}
	var ports []corev1.ContainerPort
	_ = json.Unmarshal([]byte(c.Annotations.Ports), &ports) // A container with no ports has no list.
	i := slices.IndexFunc(ports, func(each corev1.ContainerPort) bool { return each.Name == port.StrVal })
	if i < 0 {
		return "", fmt.Errorf("the container has no port named %q", port.StrVal)
	}
	return fmt.Sprint(ports[i].ContainerPort), nil
}
