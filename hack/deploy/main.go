// Command deploy writes the generated files under deploy/ from internal/install/manifests.
// Run it from the root of the checkout.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/tecoperator/tec-operator/internal/install/manifests"
)

const (
	header      = "# Written by 'make generate'. Do not edit.\n"
	description = "Releases a node's disk key only on a TPM quote of an approved boot"
	home        = "https://github.com/tecoperator/tec-operator"
	// oldestKubernetes is the first in which a pod can sleep before it stops.
	oldestKubernetes = "1.30.0"
)

// tree collects files by their path, and the errors met in making them.
type tree struct {
	files map[string]string
	errs  []error
}

// text notes a step's error, and passes on its result.
func (t *tree) text(content []byte, err error) string {
	t.errs = append(t.errs, err)
	return string(content)
}

func (t *tree) yaml(objects ...manifests.Object) string { return t.text(manifests.YAML(objects...)) }

// replace makes dir hold what fill produces, and nothing else.
func replace(dir string, fill func(*tree) error) error {
	t := &tree{files: map[string]string{}}
	if err := errors.Join(fill(t), errors.Join(t.errs...)); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	for name, content := range t.files {
		if err := write(filepath.Join(dir, name), content); err != nil {
			return err
		}
	}
	return nil
}

//nolint:gosec // source files, for all to read
func write(path, content string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
}

func main() {
	const chart = "deploy/helm/" + manifests.Name
	err := errors.Join(
		replace("deploy/kustomize", kustomize),
		replace("deploy/olm", bundle),
		replace(chart+"/templates/generated", templates),
		write(chart+"/Chart.yaml", chartFile()))
	if err != nil {
		log.Fatal(err)
	}
}
