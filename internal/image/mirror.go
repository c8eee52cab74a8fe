package image

import (
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// Mirror serves what lies under Source, a registry or a path in one, from under Target.
type Mirror struct{ Source, Target string }

// ParseMirror reads SOURCE=TARGET.
func ParseMirror(s string) (Mirror, error) {
	source, target, _ := strings.Cut(s, "=")
	m := Mirror{strings.Trim(source, " /"), strings.Trim(target, " /")}
	for _, prefix := range []string{m.Source, m.Target} {
		if _, err := name.NewRepository(prefix+"/a/b", name.StrictValidation); err != nil || strings.Contains(prefix, "//") {
			return Mirror{}, fmt.Errorf("%.200q is not SOURCE=MIRROR, each a registry's host[:port] with or without a path", s)
		}
	}
	if rest, ok := strings.CutPrefix(m.Source+"/", "docker.io/"); ok {
		m.Source = strings.TrimSuffix(name.DefaultRegistry+"/"+rest, "/")
	}
	return m, nil
}

// mirrorsOf spells a reference for each mirror that serves it. The digest stays, so
// a mirror cannot change the content.
func mirrorsOf(ref name.Reference, mirrors []Mirror) (references []string) {
	repository := ref.Context().Name()
	for _, m := range mirrors {
		if repository == m.Source || strings.HasPrefix(repository, m.Source+"/") {
			references = append(references, m.Target+strings.TrimPrefix(ref.Name(), m.Source))
		}
	}
	return references
}
