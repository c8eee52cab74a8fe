package follow_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/image"
	"github.com/tecoperator/tec-operator/internal/image/follow"
	"github.com/tecoperator/tec-operator/internal/image/signature"
	"github.com/tecoperator/tec-operator/test/fixture"
)

type scene struct {
	*testing.T
	*fixture.Registry
	cosign *fixture.Cosign
	source v1alpha1.ImageSource
	client image.Registry
}

func newScene(t *testing.T, spec v1alpha1.ImageSourceSpec) *scene {
	s := &scene{T: t, Registry: fixture.StartRegistry(), cosign: fixture.NewCosign(t.TempDir()), client: image.Registry{Pauses: image.NewPauses()}}
	t.Cleanup(s.Close)
	spec.Repository = s.Host() + "/os"
	s.source.Spec = spec
	return s
}

// build is an image from that day. One from day 0 has no time, as a reproducible build has none.
func build(name string, day int64) v1.Image {
	return fixture.Must(mutate.CreatedAt(fixture.Labelled(fixture.Image(), name), v1.Time{Time: time.Unix(day*86400, 0)}))
}

func (s *scene) signed(tag string, img v1.Image) {
	s.cosign.Sign(s.Push("os:"+tag, img), fixture.AsTag)
}

func (s *scene) poll() (follow.Sight, error) {
	return follow.Poll(s.Context(), s.client, &s.source, signature.Signers{Keys: []string{s.cosign.Public}})
}

// takes polls, expects the image or with nil none, and records it as the operator does.
func (s *scene) takes(want v1.Image, reason v1alpha1.Reason, words string) {
	s.Helper()
	seen, err := s.poll()
	if err != nil || seen.Reason != reason || !strings.Contains(seen.Message, words) || (seen.Next == nil) != (want == nil) ||
		(want != nil && string(seen.Next.Digest) != fixture.Must(want.Digest()).Hex) {
		s.Fatalf("got %+v, %v; want %q and %q", seen, err, reason, words)
	} else if status := &s.source.Status; want != nil {
		status.Newest, status.Following, status.Approved = seen.Next, s.source.Spec.Following(), append(status.Approved, seen.Next.Digest)
	}
}

func TestARangeNeverStepsBack(t *testing.T) {
	s := newScene(t, v1alpha1.ImageSourceSpec{Semver: " 1.x "})
	nine, ten, eleven := build("9", 9), build("10", 10), build("11", 11)
	s.signed("1.9.0", nine)
	s.signed("v1.10.0", ten)
	for _, tag := range []string{"2.0.0", "1.99.0-rc1", "1.99", "latest"} {
		s.Push("os:"+tag, build(tag, 99))
	}
	s.takes(ten, "", "")
	s.Push("os:1.11.5", ten)
	s.takes(ten, "", "")
	s.Push("os:1.12.0", build("12", 12))
	s.takes(ten, v1alpha1.ReasonNotSigned, "1.12.0 is sha256:")
	s.signed("1.11.0", eleven)
	s.takes(eleven, v1alpha1.ReasonNotSigned, "no signature")
	s.Push("os:1.13.0", nine)
	s.takes(eleven, v1alpha1.ReasonOlderImage, "built before 1.11.0")
	s.Push("os:1.14.0", ten)
	s.takes(eleven, v1alpha1.ReasonOlderImage, "had it before")

	// The registry hides all but a later build of an earlier version.
	s.signed("1.9.1", build("9.1", 20))
	s.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		return strings.HasSuffix(r.URL.Path, "/tags/list") && json.NewEncoder(w).Encode(map[string][]string{"tags": {"1.9.0", "1.9.1"}}) == nil
	})
	s.takes(nil, v1alpha1.ReasonOlderImage, "lower than 1.11.0")
	s.source.Spec.Semver = "1.9.0"
	s.takes(nine, "", "")
}

func TestATagNeverStepsBackEvenWithoutTimes(t *testing.T) {
	s := newScene(t, v1alpha1.ImageSourceSpec{Tag: "stable"})
	first, second := build("1", 0), build("2", 0)
	s.signed("stable", first)
	s.takes(first, "", "")
	s.signed("stable", second)
	s.takes(second, "", "")
	s.Push("os:stable", first)
	s.takes(nil, v1alpha1.ReasonOlderImage, "had it before")
}

func TestTenThousandTags(t *testing.T) {
	s, newest := newScene(t, v1alpha1.ImageSourceSpec{Semver: ">=1.0.0"}), build("newest", 1)
	s.signed("1.9999.0", newest)
	var requests, total atomic.Int32
	s.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if requests.Add(1); !strings.HasSuffix(r.URL.Path, "/tags/list") {
			return false
		}
		const page = 100
		from, _ := strconv.Atoi(r.URL.Query().Get("last"))
		var tags []string
		for i := from; i < from+page; i++ {
			tags = append(tags, fmt.Sprintf("1.%d.0", i))
		}
		if from+page < int(total.Load()) {
			w.Header().Set("Link", fmt.Sprintf(`</v2/os/tags/list?last=%d>; rel="next"`, from+page))
		}
		return json.NewEncoder(w).Encode(map[string][]string{"tags": tags}) == nil
	})
	total.Store(10000)
	if s.takes(newest, "", ""); requests.Load() > 100+15 {
		t.Errorf("%d requests for 100 pages", requests.Load())
	}
	total.Store(image.MaxTags + 100)
	if _, err := s.poll(); err == nil || !strings.Contains(err.Error(), "limit of 100000 tags") {
		t.Fatal(err)
	}
}

func TestItKeepsToRetryAfter(t *testing.T) {
	s := newScene(t, v1alpha1.ImageSourceSpec{Tag: "stable"})
	var requests atomic.Int32
	s.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		requests.Add(1)
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	})
	_, _ = s.poll()
	before := requests.Load()
	if _, err := s.poll(); err == nil || !strings.Contains(err.Error(), "asked us to wait") || requests.Load() != before {
		t.Fatal(err, requests.Load())
	}
}
