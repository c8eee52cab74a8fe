package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/text"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// usageError is a mistake on the command line.
type usageError struct{ error }

// target is a volume that is to be formatted.
type target struct {
	pin.Volume
	*luks.Draft
}

// enrol does a first boot's work: fetch, format, bind. Each device is marked until it is complete, and one
// that is marked is done again from the start. Data is overwritten only once the key is in hand.
func (a *agent) enrol(ctx context.Context, args []string) error {
	var typed []string
	flags := flag.NewFlagSet("enrol", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("volume", "", func(v string) error { typed = append(typed, v); return nil })
	wipe := flags.Bool("wipe", false, "")
	err := flags.Parse(args)
	file := flags.Arg(0)
	if err == nil && flags.NArg() > 1 {
		err = flags.Parse(flags.Args()[1:])
		if err == nil && flags.NArg() > 0 {
			err = errors.New("enrol takes one file")
		}
	}
	if _, invalid := pin.ParseVolumes(typed); cmp.Or(err, invalid) != nil {
		return usageError{cmp.Or(err, invalid)}
	}
	// A node that has enrolled needs no file.
	stub := sync.OnceValues(func() (*stub, error) { return a.readStub(ctx, file) })
	if typed == nil {
		s, err := stub()
		if err != nil {
			return err
		}
		typed = s.volumes
	}
	volumes, err := pin.ParseVolumes(typed)
	if err != nil {
		return err
	}
	targets, at, err := survey(ctx, volumes, *wipe)
	if err != nil || len(targets) == 0 {
		return err
	} else if at.Config == nil || at.Stub != "" {
		s, err := stub()
		if err != nil {
			return err
		} else if at.Stub != s.digest() { // a new file starts anew, as when the Machine has expired
			if _, err := a.ak(); err != nil { // no Machine is made for a node that has no TPM
				return err
			} else if at.Config, err = a.fetchConfig(ctx, s); err != nil {
				return err
			}
			at.Stub = s.digest()
		}
	}
	a.rounds = cmp.Or(a.rounds, pin.Forever)
	return a.formatAll(ctx, targets, at)
}

// progress is the pin's config for a node that has a Machine.
type progress struct {
	Config json.RawMessage
	// Stub is the digest of the file that it was fetched by, or "" if a finished volume has it.
	Stub string
}

// survey gives the volumes that are not enrolled yet and how far the node has come.
func survey(ctx context.Context, volumes []pin.Volume, wipe bool) (targets []target, at progress, _ error) {
	for _, v := range volumes {
		draft, err := luks.Device(v.Device).Inspect()
		if err != nil {
			return nil, at, err
		}
		if noted := (progress{}); at.Config == nil && json.Unmarshal(draft.Note, &noted) == nil {
			at = noted
		}
		if !draft.Unfinished && !draft.Blank && !wipe {
			header, err := draft.Header(ctx)
			if err != nil || len(header.Tokens) == 0 {
				return nil, at, fmt.Errorf("%s holds data; to destroy that, give --wipe", v.Device)
			}
			newest := slices.MaxFunc(header.Tokens, func(a, b luks.Token) int { return cmp.Compare(generation(a), generation(b)) })
			config, _ := json.Marshal(pin.Settings{Servers: newest.Servers, Path: newest.Path, Rounds: newest.Rounds}) //nolint:errchkjson // it was JSON
			at = progress{Config: config}
			continue
		}
		if v.Format != pin.NoFormat {
			_, err = exec.LookPath("mkfs." + v.Format)
		}
		if err := cmp.Or(err, luks.Mapped(enrolling(v)).Close(ctx), draft.Writable()); err != nil {
			return nil, at, err
		}
		targets = append(targets, target{v, draft})
	}
	return targets, at, nil
}

// enrolling is the name under which a volume is open while it gets its file system.
func enrolling(v pin.Volume) string { return "tec-enrol-" + v.Name }

func (a *agent) formatAll(ctx context.Context, targets []target, at progress) error {
	config, err := pin.ParseConfig(at.Config)
	if err != nil {
		return err
	}
	note, err := json.Marshal(at)
	if err != nil {
		return err
	}
	for _, t := range targets {
		if t.Blank || t.Unfinished {
			if err := t.Mark(note); err != nil {
				return err
			}
		}
	}
	settings, key, err := a.firstKey(ctx, config)
	if err != nil {
		return err
	}
	for _, t := range targets {
		if err := t.Mark(note); err != nil {
			return err
		}
	}
	for _, t := range targets {
		if err := format(ctx, t, settings, key); err != nil {
			return err
		} else if err := t.Finish(); err != nil {
			return err
		}
	}
	id, _, _ := kbs.ParseKeyPath(settings.Path)
	a.say("enrolled %s as machine %s", text.Count(len(targets), "volume"), id)
	return nil
}

func format(ctx context.Context, t target, settings pin.Settings, key kbs.DiskKey) error {
	dir, err := os.MkdirTemp("", "tec-enrol")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	passphrase := []byte(rand.Text() + rand.Text())
	jwe, err := pin.Seal(settings, key, passphrase)
	if err != nil {
		return err
	}
	header, err := t.NewHeader(ctx, filepath.Join(dir, "header"), pin.LabelPrefix+t.Name, passphrase)
	if err == nil {
		err = header.AddToken(ctx, jwe, 0)
	}
	if err == nil {
		err = t.WriteHeader(header)
	}
	if err != nil || t.Format == pin.NoFormat {
		return err
	} else if err := t.Open(ctx, enrolling(t.Volume), passphrase); err != nil {
		return err
	}
	mapped := luks.Mapped(enrolling(t.Volume))
	out, err := exec.CommandContext(ctx, "mkfs."+t.Format, "-q", "-L", t.Name, string(mapped)).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("mkfs.%s on %s: %w: %s", t.Format, t.Volume.Device, err, out)
	}
	return errors.Join(err, mapped.Close(ctx))
}

// open maps each volume that is not open yet, by the first of its tokens that works.
func (a *agent) open(ctx context.Context, typed []string) error {
	volumes, err := pin.ParseVolumes(typed)
	if err != nil {
		return usageError{err}
	}
	for _, v := range volumes {
		if _, err := os.Stat(string(luks.Mapped(v.Name))); err == nil {
			continue
		}
		header, err := luks.Device(v.Device).Header(ctx)
		if err != nil {
			return err
		}
		if draft, err := luks.Device(v.Device).Inspect(); err == nil && draft.Unfinished {
			return fmt.Errorf("%s is not ready: run tec-agent enrol again", v.Device)
		}
		why := fmt.Errorf("%s has no token of this pin for this boot's Machine", v.Device)
		// In an unfinished rotation only the old key is sure to be on every volume, and clevis too tries it first.
		slices.SortStableFunc(header.Tokens, func(a, b luks.Token) int { return cmp.Compare(generation(a), generation(b)) })
		for _, token := range header.Tokens {
			var passphrase []byte
			// A second key would stop the boot, and a disk from an earlier installation must not do that.
			id, _, _ := kbs.ParseKeyPath(token.Path)
			if why == nil || len(token.Slots) == 0 || !a.initramfs.mayUse(id) {
				continue
			} else if passphrase, why = a.passphrase(ctx, token.Token); why == nil {
				why = luks.Device(v.Device).Open(ctx, v.Name, passphrase)
			}
		}
		if why != nil {
			return why
		}
	}
	return nil
}
