//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tecoperator/tec-operator/test/fixture"
)

type query struct {
	Expr string `json:"expr"`
}

type ruleFile struct {
	Groups []struct{ Rules []query }
}

func alertQueries(rules ruleFile) (queries []query) {
	for _, group := range rules.Groups {
		queries = append(queries, group.Rules...)
	}
	return queries
}

func shippedAlerts() []query {
	var rules ruleFile
	fixture.Check(yaml.Unmarshal(must(os.ReadFile(filepath.Join(release, "deploy/monitoring/alerts.yaml"))), &rules))
	return alertQueries(rules)
}

func dashboardQueries() (queries []query) {
	var dashboard struct {
		Panels []struct{ Targets []query }
	}
	fixture.Check(json.Unmarshal(must(os.ReadFile(filepath.Join(release, "deploy/monitoring/dashboard.json"))), &dashboard))
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets...)
	}
	return queries
}

func TestPrometheusAcceptsTheRules(t *testing.T) {
	s := newSite(t)
	s.write("alerts_test.yaml", must(os.ReadFile(filepath.Join(fixture.Root(), "test/cluster/testdata/alerts_test.yaml"))))
	s.shell("promtool check rules deploy/monitoring/alerts.yaml; promtool test rules alerts_test.yaml")

	panels := "groups:\n- name: dashboard\n  rules:\n"
	for i, q := range dashboardQueries() {
		panels += fmt.Sprintf("  - {record: panel%d, expr: %q}\n", i, strings.ReplaceAll(q.Expr, "$__rate_interval", "5m"))
	}
	s.write("panels.yaml", []byte(panels))
	s.shell("promtool check rules panels.yaml")

	var rule struct{ Spec ruleFile }
	s.must(yaml.Unmarshal([]byte(s.shell("helm template deploy/helm/tec-operator -s templates/monitoring.yaml --set monitoring.prometheusRule=true")), &rule))
	if got := alertQueries(rule.Spec); !slices.Equal(got, shippedAlerts()) {
		t.Errorf("the chart's PrometheusRule has other rules: %v", got)
	}
}

var (
	selector = regexp.MustCompile(`(tec_\w+)(?:\{(.*?)\})?`)
	grouping = regexp.MustCompile(`by \((.*?)\)`)
)

// checkMetrics finds, for each selector in a query, a series that it matches and
// that has the labels that the query groups by.
func (s *site) checkMetrics() {
	var series []string
	for _, pod := range s.pods() {
		ports := pod.Spec.Containers[0].Ports
		i := slices.IndexFunc(ports, func(p corev1.ContainerPort) bool { return p.Name == "metrics" })
		if i < 0 {
			s.Fatalf("%s has no port named metrics", pod.Name)
		}
		page, err := clientset.CoreV1().Pods(s.namespace).ProxyGet("http", pod.Name, fmt.Sprint(ports[i].ContainerPort), "metrics", nil).DoRaw(s.Context())
		s.must(err)
		series = append(series, strings.Split(string(page), "\n")...)
	}
	for _, q := range append(shippedAlerts(), dashboardQueries()...) {
		selectors := selector.FindAllStringSubmatch(q.Expr, -1)
		if len(selectors) == 0 {
			s.Errorf("%s uses no metric of ours", q.Expr)
		}
		for _, found := range selectors {
			needs := strings.Split(found[2], ",")
			for _, by := range grouping.FindAllStringSubmatch(q.Expr, -1) {
				for label := range strings.SplitSeq(by[1], ", ") {
					needs = append(needs, label+"=")
				}
			}
			// Prometheus adds this one.
			needs = slices.DeleteFunc(needs, func(need string) bool { return strings.HasPrefix(need, "namespace=") })
			if !slices.ContainsFunc(series, func(line string) bool {
				named := strings.HasPrefix(line, found[1]+"{") || strings.HasPrefix(line, found[1]+" ")
				return named && !slices.ContainsFunc(needs, func(need string) bool { return !strings.Contains(line, need) })
			}) {
				s.Errorf("no pod serves %s with %q, for: %s", found[1], needs, q.Expr)
			}
		}
	}
}
