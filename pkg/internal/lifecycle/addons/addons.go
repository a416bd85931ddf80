// Package addons puts in a cluster what its config asks for beside Kubernetes: a registry,
// a Service load balancer, images and manifests. It needs no knowledge of the distribution.
package addons

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/internal/interruptible"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons/manifests"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/load"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/session"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Installer plans one cluster's add-ons. Every step may be repeated.
type Installer struct {
	*session.Session
	Capabilities node.Capabilities
	// Provider is needed only once steps run.
	Provider provider.Provider

	// Manifests are set by ReadManifests.
	Manifests []manifests.Object
}

// ReadManifests comes before any change, so that a mistake in them shows at once. A dry run downloads none.
func (in *Installer) ReadManifests(ctx context.Context, desired *config.Cluster) (err error) {
	if len(desired.Manifests) == 0 {
		return nil
	}
	reason := fmt.Errorf("%s: a download or a pipe has not ended", desired.Locate("manifests"))
	done := progress.WaitingOn(ctx, reason.Error)
	defer done()
	read := func() ([]manifests.Object, error) { return manifests.Read(ctx, desired, !in.DryRun) }
	in.Manifests, err = interruptible.Get(ctx, read)
	if err == nil || ctx.Err() == nil {
		return err
	}
	// The bare cause does not say what was waited for.
	if cause := context.Cause(ctx); errors.Is(cause, err) {
		err = reason
	}
	return retry.GaveUp(ctx, err)
}

// Plan returns the steps for a cluster that is usable. api is nil in a dry run.
func (in *Installer) Plan(settings *config.Cluster, api *kube.Client, nodes []string) *steps.Plan {
	plan := &steps.Plan{NoDiagnosis: true}
	if port := localregistry.Port(settings.RegistryPort); port != 0 {
		plan.Add(steps.Step{
			Title: "Connecting the registry " + port.Host(),
			Do:    func(ctx context.Context) error { return in.connectRegistry(ctx, settings, api) },
		})
	}
	if settings.ImageCache {
		plan.Add(steps.Step{Title: "Connecting the image cache", Do: func(ctx context.Context) error {
			return in.Provider.(provider.ImageCacheProvider).EnsureImageCache(ctx, settings)
		}})
	}
	if settings.LoadBalancer {
		plan.Add(steps.Step{
			Title: "Starting the Service load balancer",
			Do:    func(ctx context.Context) error { return in.startLoadBalancer(ctx, api) },
		})
	}
	if len(settings.Images) > 0 {
		plan.Add(steps.Step{
			Title: load.Title,
			Do:    func(ctx context.Context) error { return in.loadImages(ctx, settings, nodes) },
		})
	}
	return plan
}

// PlanManifests returns the step that follows those of Plan.
func (in *Installer) PlanManifests(settings *config.Cluster, api *kube.Client) *steps.Plan {
	plan := &steps.Plan{NoDiagnosis: true}
	// A dry run has not downloaded those that are URLs.
	if len(settings.Manifests)+len(in.Manifests) > 0 {
		plan.Add(steps.Step{
			Title: "Applying manifests",
			Do:    func(ctx context.Context) error { return in.applyManifests(ctx, api) },
		})
	}
	return plan
}

// PlanNewRegistry starts a registry that a cluster did not have, so that a port which is taken shows before any change.
func (in *Installer) PlanNewRegistry(before, after *config.Cluster) *steps.Plan {
	plan := &steps.Plan{NoDiagnosis: true}
	if port := localregistry.Port(after.RegistryPort); port != 0 && after.RegistryPort != before.RegistryPort {
		plan.Add(steps.Step{Title: "Starting the registry " + port.Host(), Do: func(ctx context.Context) error {
			return in.Provider.(provider.RegistryProvider).EnsureRegistry(ctx, after)
		}})
	}
	return plan
}

// PlanRemovals adds, after all that is in a plan, the steps that take away what a cluster no longer asks for.
// The registry itself stays, since other clusters may use it.
func (in *Installer) PlanRemovals(plan *steps.Plan, before, after *config.Cluster, api *kube.Client) {
	if port := localregistry.Port(before.RegistryPort); port != 0 && after.RegistryPort == 0 {
		plan.Then(steps.Step{Title: "Disconnecting the registry " + port.Host(), Do: func(ctx context.Context) error {
			configMaps, name := api.ConfigMaps(metav1.NamespacePublic), *port.Advertisement().Name
			return kube.Retry(ctx, func() error {
				return kube.IgnoreMissing(configMaps.Delete(ctx, name, metav1.DeleteOptions{}))
			})
		}})
	}
	if before.LoadBalancer && !after.LoadBalancer {
		plan.Then(steps.Step{Title: "Removing the Service load balancer", Do: func(ctx context.Context) error {
			release := func(pools []netip.Prefix) error { return releaseAddresses(ctx, api, pools) }
			return in.Provider.(provider.ServiceProxyProvider).RemoveServiceLoadBalancer(ctx, release)
		}})
	}
}

// releaseAddresses has the Services wait for an address again that have one from some ranges.
func releaseAddresses(ctx context.Context, api *kube.Client, pools []netip.Prefix) error {
	isOurs := func(ingress corev1.LoadBalancerIngress) bool {
		address, _ := netip.ParseAddr(ingress.IP) // A host name is in no range.
		return slices.ContainsFunc(pools, func(pool netip.Prefix) bool { return pool.Contains(address) })
	}
	return kube.Retry(ctx, func() error {
		services, err := api.Services("").List(ctx, metav1.ListOptions{})
		for i := 0; err == nil && i < len(services.Items); i++ {
			if service := &services.Items[i]; slices.ContainsFunc(service.Status.LoadBalancer.Ingress, isOurs) {
				service.Status.LoadBalancer.Ingress = nil
				_, err = api.Services(service.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
			}
		}
		return err
	})
}

// CheckSupported refuses what the provider cannot do. It must pass before the steps of Plan run.
func (in *Installer) CheckSupported(settings *config.Cluster) (problems error) {
	refuse := func(field string) {
		problems = errors.Join(problems,
			fmt.Errorf("%s: the provider %s does not support it; remove it", settings.Locate(field), settings.Provider))
	}
	if _, ok := in.Provider.(provider.RegistryProvider); !ok && settings.RegistryPort != 0 {
		refuse("registryPort")
	}
	if _, ok := in.Provider.(provider.ImageCacheProvider); !ok && settings.ImageCache {
		refuse("imageCache")
	}
	if _, ok := in.Provider.(provider.ServiceProxyProvider); !ok && settings.LoadBalancer {
		refuse("loadBalancer")
	}
	return problems
}

func (in *Installer) connectRegistry(ctx context.Context, settings *config.Cluster, api *kube.Client) error {
	if err := in.Provider.(provider.RegistryProvider).EnsureRegistry(ctx, settings); err != nil {
		return err
	}
	advertisement := localregistry.Port(settings.RegistryPort).Advertisement()
	return kube.Retry(ctx, func() error {
		_, err := api.ConfigMaps(metav1.NamespacePublic).Apply(ctx, advertisement, kube.ApplyOptions)
		return err
	})
}

func (in *Installer) startLoadBalancer(ctx context.Context, api *kube.Client) error {
	token, err := ServiceProxyToken(ctx, api)
	if err != nil {
		return err
	}
	return in.Provider.(provider.ServiceProxyProvider).EnsureServiceLoadBalancer(ctx, token)
}

func (in *Installer) applyManifests(ctx context.Context, api *kube.Client) error {
	for _, object := range in.Manifests {
		if err := api.ApplyUserObject(ctx, object.Unstructured, in.ProbeTimeout()); err != nil {
			return fmt.Errorf("%s %s in %s: %w", object.GetKind(), object.GetName(), object.Source, err)
		}
	}
	return nil
}

// ServiceProxyToken lets the Service load balancer and port forwards follow the cluster's Services.
func ServiceProxyToken(ctx context.Context, api *kube.Client) (token provider.ServiceAccountToken, err error) {
	objects, err := kube.ParseManifest(embedded.Read("services/access.yaml"))
	if err == nil {
		err = api.Apply(ctx, objects)
	}
	if err != nil {
		return token, err
	}
	secrets := api.Secrets(metav1.NamespaceSystem)
	err = kube.Await(ctx, secrets, kube.Named("kindlike-services"), func(found []*corev1.Secret) error {
		if len(found) == 0 || len(found[0].Data[corev1.ServiceAccountTokenKey]) == 0 {
			return errors.New("the controller manager has put no token in the Secret kube-system/kindlike-services")
		}
		token.CA = found[0].Data[corev1.ServiceAccountRootCAKey]
		token.Token = found[0].Data[corev1.ServiceAccountTokenKey]
		return nil
	})
	return token, err
}
