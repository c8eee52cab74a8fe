package harness

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tecoperator/tec-operator/test/fixture"
)

const s3Host = "127.0.0.1"

// S3 is a real S3 server: SeaweedFS, with one account.
type S3 struct {
	Endpoint, AccessKey, SecretKey string
	// Client has that account.
	Client *minio.Client

	weed    string
	process *Process
	// ports has two for each of seaweedParts: its own, and that of its gRPC.
	ports []int32
	// admin lets one shell at a time change the server's one file of settings.
	admin sync.Mutex
}

var seaweedParts = []string{"master", "filer", "volume", "s3"}

// StartS3 starts one with its files in dir. Stop it when done.
func StartS3(dir string) (_ *S3, err error) {
	s := &S3{AccessKey: "tec", SecretKey: rand.Text()}
	if s.weed, err = fixture.SeaweedFS(); err != nil {
		return nil, err
	} else if s.ports, err = FreePorts(s3Host, 2*len(seaweedParts)); err != nil {
		return nil, err
	}
	address := Address(s3Host, s.ports[6])
	s.Endpoint = "http://" + address
	if s.Client, err = minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(s.AccessKey, s.SecretKey, ""), MaxRetries: 1}); err != nil {
		return nil, err
	}
	identities := fmt.Sprintf(`{"identities":[{"name":"tec","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin"]}]}`, s.AccessKey, s.SecretKey)
	if err := os.WriteFile(filepath.Join(dir, "identities.json"), []byte(identities), 0o600); err != nil {
		return nil, err
	}
	args := []string{
		"server", "-dir=.", "-ip=" + s3Host, "-master.telemetry=false", "-master.peers=none",
		"-s3", "-s3.config=identities.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock",
		// Each bucket takes seven volumes, and by default their number follows from the free space.
		"-volume.max=1000", "-volume.minFreeSpace=0",
	}
	for i, part := range seaweedParts {
		args = append(args, fmt.Sprintf("-%s.port=%d", part, s.ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", part, s.ports[2*i+1]))
	}
	log := filepath.Join(dir, "seaweedfs.log")
	if s.process, err = StartProcess(log, nil, s.weed, args...); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	if err = Await(ctx, func() error { return s.Client.MakeBucket(ctx, "ready", minio.MakeBucketOptions{}) }); err == nil {
		err = Await(ctx, func() error { return s.Put(ctx, "ready", "ready", []byte("ready")) })
	}
	if err = errors.Join(err, s.process.checkLoopbackOnly()); err != nil {
		s.Stop()
		said, _ := os.ReadFile(log)
		return nil, fmt.Errorf("starting SeaweedFS: %w\n%s", err, said[max(len(said)-2000, 0):])
	}
	return s, nil
}

// Stop stops it.
func (s *S3) Stop() {
	s.process.Kill()
	// No flag moves these.
	for i, part := range seaweedParts {
		_ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, s.ports[2*i+1]))
	}
}

// Put stores an object.
func (s *S3) Put(ctx context.Context, bucket, name string, content []byte) error {
	_, err := s.Client.PutObject(ctx, bucket, name, bytes.NewReader(content), int64(len(content)), minio.PutObjectOptions{DisableContentSha256: true})
	return err
}

// Fill puts a bucket over a quota, and returns once it takes no more.
func (s *S3) Fill(ctx context.Context, bucket string) error {
	if err := s.Put(ctx, bucket, "ballast", make([]byte, 2<<20)); err != nil {
		return err
	}
	return s.setQuota(ctx, bucket, 1, true)
}

// MakeRoom undoes Fill.
func (s *S3) MakeRoom(ctx context.Context, bucket string) error {
	return s.setQuota(ctx, bucket, 1000, false)
}

func (s *S3) setQuota(ctx context.Context, bucket string, megabytes int, full bool) error {
	s.admin.Lock()
	defer s.admin.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	script := fmt.Appendf(nil, "s3.bucket.quota -name=%s -op=set -sizeMB=%d\ns3.bucket.quota.enforce -apply\n", bucket, megabytes)
	return Await(ctx, func() error {
		out, err := Run(ctx, nil, script, s.weed, "shell",
			fmt.Sprintf("-master=%s:%d.%d", s3Host, s.ports[0], s.ports[1]), fmt.Sprintf("-filer=%s:%d.%d", s3Host, s.ports[2], s.ports[3]))
		time.Sleep(time.Second) // a bucket's size reaches the master only every few seconds, and a shell is costly
		if refused := s.Put(ctx, bucket, "probe", []byte("probe")); err == nil && (refused != nil) != full {
			return errors.Join(refused, errors.New("the quota is not in force: "+strings.TrimSpace(string(out))))
		}
		return err
	})
}
