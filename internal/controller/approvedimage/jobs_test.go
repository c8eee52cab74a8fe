package approvedimage

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tecoperator/tec-operator/internal/image"
)

func TestAPodWithNoResultApprovesNothingAndSaysWhy(t *testing.T) {
	in := func(state corev1.ContainerState) corev1.PodStatus {
		return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: state}}}
	}
	ended := func(code int32, message string) corev1.PodStatus {
		return in(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Message: message}})
	}
	for words, c := range map[string]struct {
		status corev1.PodStatus
		failed bool
	}{
		"ended, and":          {ended(0, "junk"), true},
		"no kernel":           {ended(image.ExitUnusable, "no kernel\n"), true},
		"status 137":          {ended(137, ""), true},
		"Evicted":             {corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted"}, true},
		"is measuring":        {in(corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}), false},
		"ErrImagePull":        {in(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}), false},
		"Unschedulable":       {corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable"}}}, false},
		"has not started yet": {},
	} {
		if r := readPod(&corev1.Pod{Status: c.status}); r.Measured != nil || (r.err != nil) != c.failed || !strings.Contains(fmt.Sprint(r.err, r.note), words) {
			t.Errorf("want %q, got %+v", words, r)
		}
	}
}
