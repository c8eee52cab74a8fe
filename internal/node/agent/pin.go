package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"time"

	"github.com/tecoperator/tec-operator/internal/node/tpm"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// roundDelay is the mean time between rounds, as in the stock pin.
const roundDelay = 5 * time.Second

const (
	// waitingRounds is how often a key that waits is registered again, which keeps its Machine from expiring.
	waitingRounds = pin.Rounds(time.Minute / roundDelay)
	// dhcpRounds is how long the initramfs has to find an address by itself.
	dhcpRounds = 2
)

type agent struct {
	hostRoot string
	tpmPath  string
	// logPath, unless empty, is the event log to send in place of the kernel's.
	logPath string
	// chainPath, unless empty, has intermediate certificates to send with the TPM's own.
	chainPath string
	// bootDir, unless empty, has GRUB's files, in place of the disks.
	bootDir   string
	initramfs initramfs
	run       runDir
	// rounds, unless zero, overrides the config and the token.
	rounds  pin.Rounds
	console io.Writer
	// derivedAK is as on a TPM.
	derivedAK string
}

func (a *agent) openTPM() (*tpm.TPM, error) {
	t, err := tpm.Open(a.tpmPath)
	if err == nil {
		t.Say, t.DerivedAK = a.say, a.derivedAK
	}
	return t, err
}

// ak makes the attestation key if need be. From then on this run uses that key.
func (a *agent) ak() ([]byte, error) {
	t, err := a.openTPM()
	if err != nil {
		return nil, err
	}
	defer t.Close()
	key, err := t.EnsureAK()
	a.derivedAK = t.DerivedAK
	return []byte(key), err
}

func (a *agent) encrypt(ctx context.Context, rawConfig []byte, stdin io.Reader) ([]byte, error) {
	config, err := pin.ParseConfig(rawConfig)
	if err != nil {
		return nil, err
	}
	plaintext, err := readInput(stdin)
	if err != nil {
		return nil, err
	}
	settings, key, err := a.firstKey(ctx, config)
	if err != nil {
		return nil, err
	}
	token, err := pin.Seal(settings, key, plaintext)
	if err = cmp.Or(err, a.initramfs.giveOut(settings, key, plaintext)); err != nil {
		return nil, err
	}
	return []byte(token), nil
}

// firstKey registers the TPM if the config says where, and fetches the key. It also gives the settings for a token.
// An installer asks only once, and has wiped the disk by then, so a first boot waits for ever.
func (a agent) firstKey(ctx context.Context, config pin.Config) (settings pin.Settings, key kbs.DiskKey, err error) {
	if settings, err = config.TokenSettings(); err != nil {
		return settings, key, err
	} else if settings.Network == nil {
		settings.Network = a.staticLinks(ctx)
	}
	ak, err := a.ak()
	if err != nil {
		return settings, key, err
	}
	settings.DerivedAK = a.derivedAK
	registers := config.AttestationKey != nil && config.AttestationKey.Registration.URL != ""
	patient := a.rounds == 0 || a.rounds == pin.Forever
	if _, err := os.Stat("/etc/initrd-release"); patient && (err == nil || a.initramfs.running() || (registers && settings.Rounds == nil)) {
		a.rounds = pin.Forever
	}
	for {
		asking, waiting := a, false
		if registers {
			if waiting, err = a.register(ctx, settings, config.AttestationKey.Registration, string(ak)); err != nil {
				return settings, key, fmt.Errorf("the attestation key is not registered: %w", err)
			}
		}
		if waiting = waiting && patient; waiting {
			asking.rounds = waitingRounds
		}
		if key, err = asking.fetchKey(ctx, settings, nil); err == nil || !waiting || ctx.Err() != nil {
			return settings, key, err
		}
		a.say("%v", err)
	}
}

func (a *agent) decrypt(ctx context.Context, stdin io.Reader) ([]byte, error) {
	input, err := readInput(stdin)
	if err != nil {
		return nil, err
	}
	token, err := pin.ParseToken(input)
	if err != nil {
		return nil, err
	}
	return a.passphrase(ctx, token)
}

func (a *agent) passphrase(ctx context.Context, token *pin.Token) ([]byte, error) {
	n := &newcomer{agent: a, token: token}
	key, err := a.fetchKey(ctx, token.Settings, n)
	if err != nil && n.waits && a.rounds == 0 && token.Rounds == nil && ctx.Err() == nil {
		patient := *a
		patient.rounds = pin.Forever
		key, err = patient.fetchKey(ctx, token.Settings, n)
	}
	if err != nil {
		return nil, err
	}
	passphrase, err := token.Open(key)
	if err == nil {
		err = a.initramfs.giveOut(token.Settings, key, passphrase)
	}
	if err != nil {
		return nil, err
	}
	return passphrase, nil
}

// fetchKey creates no attestation key, unless n finds that the TPM is new to the disk. n may be nil.
func (a *agent) fetchKey(ctx context.Context, settings pin.Settings, n *newcomer) (key kbs.DiskKey, err error) {
	t, err := a.openTPM()
	if err != nil {
		return key, err
	}
	defer t.Close()
	t.DerivedAK = settings.DerivedAK
	quoter, err := a.quoter(ctx, t)
	if err != nil {
		return key, err
	}
	plan, err := t.PlanAK()
	if err != nil {
		return key, err
	}
	err = a.retry(ctx, settings, settings.Servers, func(c *Client) (err error) {
		key, err = c.Unlock(ctx, quoter, settings)
		if n != nil && (refusedWith(err, http.StatusUnauthorized) || errors.Is(err, tpm.ErrNoAK)) {
			err = n.explain(ctx, t, c, err)
		}
		// A TPM with no key is given one try with the key that it derives, since its owner may have had a password once.
		if plan.Missing() && refusedWith(err, http.StatusUnauthorized) && (n == nil || !n.waits) {
			return fmt.Errorf("%w; with the key that it derives, it is %w", tpm.ErrNoAK, err)
		}
		return err
	})
	if err != nil {
		return key, fmt.Errorf("no disk key: %w", err)
	}
	return key, nil
}

// finalError ends the rounds.
type finalError struct{ error }

// retry tries each server in turn, round after round. A refusal is retried too,
// since an administrator may be about to approve the node.
func (a *agent) retry(ctx context.Context, settings pin.Settings, servers []pin.Server, try func(*Client) error) error {
	rounds := pin.DefaultRounds
	if a.rounds != 0 {
		rounds = a.rounds
	} else if settings.Rounds != nil {
		rounds = *settings.Rounds
	}
	for round := pin.Rounds(1); ; round++ {
		var gone error
		for i, server := range servers {
			c, err := NewClient(server)
			if err == nil {
				err = try(c)
				c.Close()
			}
			if _, final := errors.AsType[finalError](err); err == nil || final || errors.Is(err, tpm.ErrNoAK) || errors.Is(err, tpm.ErrSilent) {
				return err
			} else if round >= min(dhcpRounds, rounds) && a.initramfs.running() {
				a.restoreLinks(ctx, settings.Network)
			}
			// After a 410 this round is the last: clevis has another slot to try.
			if err = fmt.Errorf("%s: %w", server.URL, err); refusedWith(err, http.StatusGone) {
				gone = err
			}
			if (round == rounds || gone != nil) && i == len(servers)-1 {
				return cmp.Or(gone, err)
			}
			a.say("round %d: %v", round, err)
		}
		// The jitter spreads out a fleet that lost power together.
		select {
		case <-time.After(roundDelay*4/5 + rand.N(roundDelay*2/5)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
