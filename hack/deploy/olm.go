package main

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"text/template"

	appsv1ac "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	rbacv1ac "k8s.io/client-go/applyconfigurations/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/internal/install/manifests"
	"github.com/tecoperator/tec-operator/internal/trustee"
	"github.com/tecoperator/tec-operator/internal/version"
)

//go:embed csv.yaml.tmpl
var csvTemplate string

// csv fills in the ClusterServiceVersion's template.
type csv struct {
	Name, Version, Image, Description, Home, OldestKubernetes string

	Owned         []ownedKind
	Install       installStrategy
	RelatedImages []relatedImage
}

type ownedKind struct {
	Name        string `json:"name"`
	Version     string `json:"version"`
	Kind        string `json:"kind"`
	DisplayName string `json:"displayName"`
	Description string `json:"description"`
}

type installStrategy struct {
	Deployments []deployment `json:"deployments"`
	Permissions []permission `json:"permissions"`
}

type deployment struct {
	Name  string                                     `json:"name"`
	Label map[string]string                          `json:"label"`
	Spec  *appsv1ac.DeploymentSpecApplyConfiguration `json:"spec"`
}

type permission struct {
	ServiceAccountName string                                  `json:"serviceAccountName"`
	Rules              []rbacv1ac.PolicyRuleApplyConfiguration `json:"rules"`
}

type relatedImage struct {
	Name  string `json:"name"`
	Image string `json:"image"`
}

// definition is as much of a CRD as the bundle describes.
type definition struct {
	Spec struct {
		Names    struct{ Kind string }
		Versions []struct {
			Name   string
			Schema struct{ OpenAPIV3Schema struct{ Description string } }
		}
	}
}

// bundle leaves out the NetworkPolicies: an OLM that does not know that kind
// refuses the whole bundle.
func bundle(t *tree) error {
	p, err := manifests.For("", version.Image())
	if err != nil {
		return err
	}
	definitions, err := customResourceDefinitions()
	if err != nil {
		return err
	}
	c := csv{
		Name: manifests.Name, Version: version.Version, Image: version.Image(),
		Description: description, Home: home, OldestKubernetes: oldestKubernetes,
	}
	for _, o := range definitions {
		spec := as[definition](t, o).Spec
		c.Owned = append(c.Owned, ownedKind{
			Name: o.GetName(), Version: spec.Versions[0].Name, Kind: spec.Names.Kind, DisplayName: spec.Names.Kind,
			Description: strings.Join(strings.Fields(spec.Versions[0].Schema.OpenAPIV3Schema.Description), " "),
		})
	}
	c.addOperator(as[appsv1ac.DeploymentApplyConfiguration](t, p.Operator))
	others := c.addPermissions(t, slices.Concat(p.OperatorAccess, p.ServerAccess))
	for _, o := range slices.Concat(definitions, others, p.People, []manifests.Object{p.Budget}) {
		o.SetNamespace("")
		t.files[strings.ToLower(fmt.Sprintf("manifests/%s.%s.yaml", o.GetName(), o.GetKind()))] = header + strings.TrimPrefix(t.yaml(o), "---\n")
	}
	t.files["manifests/"+manifests.Name+".clusterserviceversion.yaml"] = header + t.text(c.render())

	annotations, containerfile := header+"annotations:\n", header+"FROM scratch\nCOPY manifests /manifests/\nCOPY metadata /metadata/\n"
	for _, label := range [][2]string{
		{"mediatype.v1", "registry+v1"}, {"manifests.v1", "manifests/"}, {"metadata.v1", "metadata/"},
		{"package.v1", manifests.Name}, {"channels.v1", "candidate"}, {"channel.default.v1", "candidate"},
	} {
		annotations += fmt.Sprintf("  operators.operatorframework.io.bundle.%s: %s\n", label[0], label[1])
		containerfile += fmt.Sprintf("LABEL operators.operatorframework.io.bundle.%s=%s\n", label[0], label[1])
	}
	t.files["metadata/annotations.yaml"], t.files["Containerfile"] = annotations, containerfile
	return nil
}

func (c *csv) addOperator(operator appsv1ac.DeploymentApplyConfiguration) {
	c.Install.Deployments = []deployment{{*operator.Name, operator.Labels, operator.Spec}}
	container := &operator.Spec.Template.Spec.Containers[0]
	// The other installs leave it to the default. Here a mirror must learn of it.
	container.WithEnv(corev1ac.EnvVar().WithName(trustee.ImageVariable).WithValue(trustee.Image))
	c.RelatedImages = []relatedImage{{*container.Name, *container.Image}}
	for _, variable := range container.Env {
		if name, ok := strings.CutPrefix(*variable.Name, "RELATED_IMAGE_"); ok {
			c.RelatedImages = append(c.RelatedImages, relatedImage{strings.ToLower(strings.ReplaceAll(name, "_", "-")), *variable.Value})
		}
	}
}

// addPermissions takes each Role, from which OLM makes the account and the binding
// of the same name. It returns the objects that are left.
func (c *csv) addPermissions(t *tree, access []manifests.Object) []manifests.Object {
	made := map[string]bool{}
	for _, o := range access {
		if o.GetKind() == "Role" {
			made[o.GetName()] = true
			c.Install.Permissions = append(c.Install.Permissions, permission{o.GetName(), as[rbacv1ac.RoleApplyConfiguration](t, o).Rules})
		}
	}
	return slices.DeleteFunc(access, func(o manifests.Object) bool {
		return made[o.GetName()] && slices.Contains([]string{"ServiceAccount", "Role", "RoleBinding"}, o.GetKind())
	})
}

func (c *csv) render() ([]byte, error) {
	indented := func(spaces int, value any) (string, error) {
		encoded, err := yaml.Marshal(value)
		return strings.ReplaceAll("\n"+strings.TrimSpace(string(encoded)), "\n", "\n"+strings.Repeat(" ", spaces)), err
	}
	parsed, err := template.New("csv").Funcs(template.FuncMap{"yaml": indented}).Parse(csvTemplate)
	if err != nil {
		return nil, err
	}
	var out strings.Builder
	err = parsed.Execute(&out, c)
	return []byte(out.String()), err
}
