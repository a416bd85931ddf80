package kube

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	rbacv1apply "k8s.io/client-go/applyconfigurations/rbac/v1"
)

// AwaitFirstBinding returns when a new API server has made its first ClusterRoleBinding.
// A server without RBAC makes none, so it has to be ready.
func (c *Client) AwaitFirstBinding(ctx context.Context) error {
	return c.awaitServer(ctx, func() error {
		if _, err := c.rbac.ClusterRoleBindings().Get(ctx, "cluster-admin", metav1.GetOptions{}); err != nil {
			return c.CheckReady(ctx)
		}
		return nil
	})
}

// LetGroupRead gives a group a Role with which it can read some ConfigMaps of kube-system.
func (c *Client) LetGroupRead(ctx context.Context, role, group string, configMaps ...string) error {
	rule := rbacv1apply.PolicyRule().WithAPIGroups("").WithResources("configmaps").
		WithResourceNames(configMaps...).WithVerbs("get", "list", "watch")
	object := rbacv1apply.Role(role, metav1.NamespaceSystem).WithRules(rule)
	binding := rbacv1apply.RoleBinding(role, metav1.NamespaceSystem).
		WithRoleRef(roleRef("Role", role)).WithSubjects(groupSubject(group))
	return Retry(ctx, func() error {
		if _, err := c.rbac.Roles(metav1.NamespaceSystem).Apply(ctx, object, ApplyOptions); err != nil {
			return err
		}
		_, err := c.rbac.RoleBindings(metav1.NamespaceSystem).Apply(ctx, binding, ApplyOptions)
		return err
	})
}

func roleRef(kind, name string) *rbacv1apply.RoleRefApplyConfiguration {
	return rbacv1apply.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind(kind).WithName(name)
}

func groupSubject(name string) *rbacv1apply.SubjectApplyConfiguration {
	return rbacv1apply.Subject().WithAPIGroup(rbacv1.GroupName).WithKind(rbacv1.GroupKind).WithName(name)
}

// MakeAdmins binds a group to cluster-admin, and returns once this API server acts on the binding.
func (c *Client) MakeAdmins(ctx context.Context, group string) error {
	binding := rbacv1apply.ClusterRoleBinding(group).
		WithRoleRef(roleRef("ClusterRole", "cluster-admin")).WithSubjects(groupSubject(group))
	everything := &authorizationv1.ResourceAttributes{Verb: "*", Group: "*", Resource: "*"}
	review := &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{Groups: []string{group}, ResourceAttributes: everything},
	}
	return Retry(ctx, func() error {
		if _, err := c.rbac.ClusterRoleBindings().Apply(ctx, binding, ApplyOptions); err != nil {
			return err
		}
		answer, err := c.authorization.SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err == nil && !answer.Status.Allowed {
			err = fmt.Errorf("the API server does not authorize %s; is RBAC among its authorization modes?", group)
		}
		return err
	})
}
