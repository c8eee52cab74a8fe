package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/certs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// stubName is where a node that is given no file looks, on each FAT file system.
const stubName = "enrol.ign"

// stub is what "tec ignition" has printed.
type stub struct {
	server  pin.Server
	headers []pin.Header
	volumes []string
}

func (s *stub) digest() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, s.server, s.headers)))
}

func (a *agent) readStub(ctx context.Context, file string) (*stub, error) {
	if file != "" {
		return readStub(file)
	}
	for dir := range fileSystems(ctx, a.initramfs, "vfat") {
		if s, err := readStub(filepath.Join(dir, stubName)); !errors.Is(err, fs.ErrNotExist) {
			return s, err
		}
	}
	return nil, errors.New(`no boot partition has the file ` + stubName + `; put the output of "tec ignition" there`)
}

func readStub(file string) (*stub, error) {
	content, err := text.ReadFile(file, maxInput)
	if err != nil {
		return nil, err
	}
	s, err := parseStub(content)
	if err != nil {
		return nil, fmt.Errorf(`%s is not the output of "tec ignition": %w`, file, err)
	}
	return s, nil
}

func parseStub(content []byte) (*stub, error) {
	var config pin.Stub
	if err := json.Unmarshal(content, &config); err != nil {
		return nil, err
	}
	for _, merged := range config.Ignition.Config.Merge {
		source, err := url.Parse(merged.Source)
		if err != nil || source.Path != pin.IgnitionPath {
			continue
		}
		s := &stub{pin.Server{URL: merged.Source}, merged.HTTPHeaders, source.Query()[pin.VolumeParameter]}
		for _, ca := range config.Ignition.Security.TLS.CertificateAuthorities {
			pem, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(ca.Source, pin.InlinePEM))
			if s.server.Cert += string(pem); err != nil {
				return nil, errors.New("a CA is not in it as base64")
			} else if _, err := certs.ReadPEM(pem); err != nil {
				return nil, fmt.Errorf("its CA %w", err)
			}
		}
		return s, nil
	}
	return nil, errors.New("it merges nothing from " + pin.IgnitionPath)
}

// fetchConfig has the registration server make a Machine, and gives the pin's config. Like Ignition, it waits
// while the server cannot answer, and gives up when it is turned away.
func (a agent) fetchConfig(ctx context.Context, s *stub) (raw []byte, err error) {
	a.rounds = cmp.Or(a.rounds, pin.Forever)
	err = a.retry(ctx, pin.Settings{}, []pin.Server{s.server}, func(c *Client) (err error) {
		c.headers = s.headers
		raw, err = send[struct{}](ctx, c, http.MethodGet, "", nil)
		if refused, ok := errors.AsType[*RefusedError](err); ok && refused.Status < http.StatusInternalServerError {
			return finalError{fmt.Errorf("%s: %w", c.URL, err)}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var answer struct {
		Storage struct {
			Luks []struct {
				Clevis struct{ Custom struct{ Config string } }
			}
		}
	}
	if json.Unmarshal(raw, &answer) != nil || len(answer.Storage.Luks) == 0 {
		return nil, fmt.Errorf("%s has not answered with a config for this pin", s.server.URL)
	}
	return []byte(answer.Storage.Luks[0].Clevis.Custom.Config), nil
}
