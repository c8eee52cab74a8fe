package v1alpha1_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func read(t *testing.T, pattern string) string {
	t.Helper()
	var all strings.Builder
	names, _ := filepath.Glob(pattern)
	for _, name := range names {
		content, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		all.Write(content)
	}
	return all.String()
}

func TestTheManualExplainsEveryReason(t *testing.T) {
	manual := read(t, "../../docs/*.md")
	reasons := regexp.MustCompile(`\bReason += "(\w+)"`).FindAllStringSubmatch(read(t, "*.go"), -1)
	if len(reasons) == 0 {
		t.Fatal("no reasons were found")
	}
	for _, reason := range reasons {
		if !strings.Contains(manual, "`"+reason[1]+"`") {
			t.Errorf("no page has %s", reason[1])
		}
	}
}
