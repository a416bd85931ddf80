package cluster

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons/manifests"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/provider/container"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// furnisher puts in a cluster what its config asks for beside Kubernetes. Every step may be repeated.
func (m *Manager) furnisher(j job, objects []manifests.Object) lifecycle.Furnisher {
	return func(plan *steps.Plan, in lifecycle.Premises) {
		if port := localregistry.Port(in.Config.RegistryPort); port != 0 {
			plan.Add(steps.Step{Title: "Connecting the registry " + port.Host(), Do: func(ctx context.Context) error {
				if err := j.containers.EnsureRegistry(ctx, in.Config); err != nil {
					return err
				}
				return kube.Retry(ctx, func() error {
					_, err := in.API.ConfigMaps(metav1.NamespacePublic).Apply(ctx, port.Advertisement(), kube.ApplyOptions)
					return err
				})
			}})
		}
		if in.Config.LoadBalancer {
			plan.Add(steps.Step{Title: "Starting the load balancer for Services", Do: func(ctx context.Context) error {
				login, err := helperLogin(ctx, in.API)
				if err != nil {
					return err
				}
				return j.containers.EnsureLoadBalancer(ctx, login)
			}})
		}
		if len(in.Config.Images) > 0 {
			plan.Add(steps.Step{Title: loadingImages, Do: func(ctx context.Context) error { return m.loadListed(ctx, j, in) }})
		}
		if len(in.Config.Manifests) > 0 {
			plan.Then(steps.Step{Title: "Applying manifests", Do: func(ctx context.Context) error {
				for _, object := range objects {
					if err := in.API.ApplyUsers(ctx, object.Unstructured, j.Brief()); err != nil {
						return fmt.Errorf("%s %s in %s: %w", object.GetKind(), object.GetName(), object.Source, err)
					}
				}
				return nil
			}})
		}
	}
}

// newcomerFurnisher gives nodes that have joined the cluster's images. They stay without them, and so that is no failure.
func (m *Manager) newcomerFurnisher(j job) lifecycle.Furnisher {
	return func(plan *steps.Plan, in lifecycle.Premises) {
		if len(in.Config.Images) == 0 || len(in.Nodes) == 0 {
			return
		}
		plan.Add(steps.Step{Title: loadingImages, Do: func(ctx context.Context) error {
			err := m.pullMissing(ctx, j, in.Config)
			if err == nil {
				err = m.loadListed(ctx, j, in)
			}
			if err != nil && ctx.Err() == nil {
				m.reporter().Notef("Warning: the new nodes lack the config's images; load them with 'kindlike load docker-image': %v", err)
				return nil
			}
			return err
		}})
	}
}

func (m *Manager) loadListed(ctx context.Context, j job, in lifecycle.Premises) error {
	var names []string
	for _, n := range in.Nodes {
		names = append(names, n.Name())
	}
	_, err := m.loadInto(ctx, j, names, nil, savedImages(j, in.Config.Images))
	return err
}

// pullMissing gets those of a config's images that the engine lacks.
func (m *Manager) pullMissing(ctx context.Context, j job, wanted *config.Cluster) error {
	if len(wanted.Images) == 0 {
		return nil
	}
	source, release, err := imageSource(ctx, j)
	if err != nil {
		return fmt.Errorf("%s: %w", wanted.Locate("images"), err)
	}
	defer release()
	for i, image := range wanted.Images {
		if err := m.pullIfMissing(ctx, source, image); err != nil {
			return fmt.Errorf("%s: %w", wanted.Locate(fmt.Sprintf("images[%d]", i)), err)
		}
	}
	return nil
}

func (m *Manager) pullIfMissing(ctx context.Context, source *engine.Engine, image string) error {
	if have, err := source.HasImage(ctx, image); have || err != nil {
		return err
	}
	if err := m.reporter().Measured("Pulling "+image, func(meter *progress.Meter) error { return source.Pull(ctx, image, meter) }); err != nil {
		return fmt.Errorf("the engine does not have %s, and cannot pull it; check the name, or build it first\n  | %w", image, err)
	}
	return nil
}

// helperLogin lets the containers beside a cluster follow its Services.
func helperLogin(ctx context.Context, api *kube.Client) (login container.ServiceAccountToken, err error) {
	objects, err := kube.ParseManifest(embedded.Read("services/access.yaml"))
	if err == nil {
		err = api.Apply(ctx, objects)
	}
	if err != nil {
		return login, err
	}
	err = kube.Await(ctx, api.Secrets(metav1.NamespaceSystem), kube.Named("kindlike-services"), func(secrets []*corev1.Secret) error {
		if len(secrets) == 0 || len(secrets[0].Data[corev1.ServiceAccountTokenKey]) == 0 {
			return errors.New("the controller manager has put no token in the Secret kube-system/kindlike-services")
		}
		login = container.ServiceAccountToken{CA: secrets[0].Data[corev1.ServiceAccountRootCAKey], Token: secrets[0].Data[corev1.ServiceAccountTokenKey]}
		return nil
	})
	return login, err
}
