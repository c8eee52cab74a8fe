package recovery_test

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/minio/minio-go/v7"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tecoperator/tec-operator/api/v1alpha1"
	"github.com/tecoperator/tec-operator/internal/keys/backup/store"
	"github.com/tecoperator/tec-operator/test/e2e"
	"github.com/tecoperator/tec-operator/test/fixture"
)

const credentialsSecret = "bucket"

// makeBucket makes one with the namespace's name, and lets the desk and the reader into it.
// It returns what the cluster needs.
func (s *site) makeBucket() (v1alpha1.Recovery, *corev1.Secret) {
	s.Must(s3.Client.MakeBucket(s.Context(), s.Namespace, minio.MakeBucketOptions{}))
	s.url = "s3://" + s.Namespace + "/fleet"
	credentials := map[string]string{"AWS_ACCESS_KEY_ID": s3.AccessKey, "AWS_SECRET_ACCESS_KEY": s3.SecretKey}
	for name, value := range credentials {
		s.Set(name, value)
	}
	s.Set("AWS_ENDPOINT_URL_S3", s3.Endpoint)
	s.reader.Access = store.Access{Endpoint: s3.Endpoint, Credential: func(name string) string { return credentials[name] }}
	return v1alpha1.Recovery{Recipients: []string{s.recipient}, URL: s.url, Endpoint: v1alpha1.ServerURL(s3.Endpoint), CredentialsSecret: credentialsSecret},
		&corev1.Secret{ObjectMeta: s.Meta(credentialsSecret), StringData: credentials}
}

// useBucket turns automatic backups on.
func (s *site) useBucket() {
	spec, credentials := s.makeBucket()
	s.Create(credentials)
	s.setRecovery(spec)
}

func (s *site) setRecovery(spec v1alpha1.Recovery) {
	s.SetSpec(`"recovery":%s`, fixture.Must(json.Marshal(spec)))
}

// awaitStored waits until the store has just the nodes that are not revoked, and those with the ids.
func (s *site) awaitStored(ids ...string) {
	s.Helper()
	want := sets.New[string]()
	for n := range s.disks {
		ids = append(ids, n.ID)
	}
	for _, id := range ids {
		want.Insert(s.Machine(id).Name)
	}
	s.Await(func() error {
		time.Sleep(300 * time.Millisecond) // each look decrypts the fleet
		b, err := s.reader.Latest(s.Context(), s.url)
		if err != nil {
			return err
		}
		have := b.Nodes()
		return e2e.Unless(have.Equal(want), fmt.Sprint("the store lacks ", sets.List(want.Difference(have)), " and still has ", sets.List(have.Difference(want))))
	})
}

// objects gives the ETag and the time of each object in the bucket, by name.
func (s *site) objects() map[string]string {
	all := map[string]string{}
	for object := range s3.Client.ListObjectsIter(s.Context(), s.Namespace, minio.ListObjectsOptions{Recursive: true}) {
		s.Must(object.Err)
		all[object.Key] = fmt.Sprint(object.ETag, object.LastModified)
	}
	return all
}
