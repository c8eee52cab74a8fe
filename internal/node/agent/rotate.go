package agent

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"reflect"
	"slices"

	"github.com/tecoperator/tec-operator/internal/node/luks"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
	"github.com/tecoperator/tec-operator/internal/wire/pin"
)

// rotate takes up a staged key on every volume that has the old one, and keeps their recovery
// copies current. They must all be named: the old key is retired for them all.
//
// The steps are ordered so that a cut after any of them leaves a slot that opens, and the
// next run carries on from what it finds in the header:
//
//  1. store the new passphrase in a draft token, so that no slot is ever without one
//  2. add its slot
//  3. store the token with that slot
//  4. fetch the key as the stored token says, and open the slot
//  5. store the recovery copy, and confirm
//  6. wipe the old slots, and remove every other token and copy
func (a *agent) rotate(ctx context.Context, devices []string) error {
	volumes := map[string][]luks.Device{}
	var opaque luks.Device
	for _, device := range slices.Compact(slices.Sorted(slices.Values(devices))) {
		header, err := luks.Device(device).Header(ctx)
		if err != nil {
			return err
		} else if header.Opaque {
			opaque = luks.Device(device)
		}
		for _, token := range header.Tokens {
			id, _, ok := kbs.ParseKeyPath(token.Path)
			if a.initramfs.mayUse(id) {
				a.derivedAK = cmp.Or(a.derivedAK, token.DerivedAK)
			}
			if ok && !slices.Contains(volumes[id], luks.Device(device)) {
				volumes[id] = append(volumes[id], luks.Device(device))
			}
		}
	}
	if len(volumes) == 0 {
		return nil
	}
	t, err := a.openTPM()
	if err != nil {
		return err
	}
	defer t.Close()
	quoter, err := a.quoter(ctx, t)
	if err != nil {
		return err
	}
	a.rounds = cmp.Or(a.rounds, 1) // the disk is open, and the next boot tries again
	for _, id := range slices.Sorted(maps.Keys(volumes)) {
		if !a.initramfs.mayUse(id) {
			continue
		}
		r := &rotator{agent: a, quoter: quoter, id: id, opaque: opaque}
		if failed := r.run(ctx, volumes[id]); failed != nil {
			err = errors.Join(err, fmt.Errorf("the rotation is not finished, and goes on at the next boot: %w", failed))
		}
	}
	return err
}

// rotator works on the volumes of one Machine.
type rotator struct {
	*agent
	quoter Quoter
	id     string
	// opaque, unless empty, has a token that may need the old key and cannot be rewritten.
	opaque luks.Device
}

// opening is a token that has been seen to open its slot.
type opening struct {
	luks.Token
	key        kbs.DiskKey
	passphrase []byte
}

func (r *rotator) run(ctx context.Context, devices []luks.Device) error {
	var plan pin.Plan
	openings := make([]opening, len(devices))
	for i, device := range devices {
		var err error
		if openings[i], err = r.open(ctx, device, anyToken); err != nil {
			return err
		}
		// Anyone can attach a disk that names a broker of their own. So a volume follows
		// only a plan that its own key has proven.
		own, err := r.plan(ctx, openings[i])
		switch {
		case refusedWith(err, http.StatusNotFound):
			return nil // a Trustee or a snapshot answered, and neither rotates
		case err != nil:
			return err
		case i > 0 && !reflect.DeepEqual(own, plan):
			return fmt.Errorf("%s and %s name the same Machine, but are given different plans", devices[0], device)
		}
		plan = own
	}
	for _, o := range openings {
		r.report(ctx, o, plan.Volume)
	}
	if plan.Staged && r.opaque != "" {
		return fmt.Errorf("%s has a token that uses this pin inside sss, or cannot be read, and it would be left with no key", r.opaque)
	}
	done := func(o opening) bool { return o.Path == plan.Path && o.key.Checksum() == plan.Checksum }
	for i, device := range devices {
		var err error
		if plan.Staged && i > 0 && !done(openings[i]) {
			// It may be another name of a volume that has just been bound, as under multipath.
			if openings[i], err = r.open(ctx, device, anyToken); err != nil {
				return err
			}
		}
		if done(openings[i]) {
			continue
		} else if !plan.Staged {
			return fmt.Errorf("%s does not open with the Machine's current key, %s", device, plan.Path)
		} else if openings[i], err = r.bind(ctx, device, openings[i], plan); err != nil {
			return err
		}
	}
	var uncopied error
	for i, device := range devices {
		if plan.NeedsCopy || len(plan.Recipients) > 0 {
			uncopied = errors.Join(uncopied, storeCopy(ctx, device, openings[i], plan.Recipients))
		}
	}
	if uncopied != nil && plan.NeedsCopy {
		return uncopied
	} else if uncopied != nil {
		r.say("%v", uncopied)
	}
	if o := openings[0]; plan.Staged {
		if err := r.retry(ctx, o.Settings, o.Servers, func(c *Client) error { return c.Confirm(ctx, r.quoter, o.Settings, o.key) }); err != nil {
			return fmt.Errorf("confirming the new key: %w", err)
		}
		r.say("the disk key is now %s", plan.Path)
	}
	for i, device := range devices {
		if err := r.tidy(ctx, device, openings[i], plan.Staged); err != nil {
			return err
		} else if err := dropCopies(ctx, device, openings[i], plan.Recipients); err != nil {
			return err
		}
	}
	return nil
}

// report names the volume that this boot has measured, unless the Machine has that on record. If it
// fails, the next boot tries again.
func (r *rotator) report(ctx context.Context, o opening, recorded string) {
	identity, err := os.ReadFile(r.initramfs.identityFile(o.passphrase))
	if err != nil || string(identity) == recorded {
		return
	}
	err = r.retry(ctx, o.Settings, o.Servers[:1], func(c *Client) error { return c.ReportVolume(ctx, r.quoter, o.Settings, o.key, string(identity)) })
	if err != nil && !refusedWith(err, http.StatusNotFound) { // an older broker keeps none
		r.say("reporting the volume: %v", err)
	}
}

// plan asks quietly: a fallback that does not rotate is no news.
func (r *rotator) plan(ctx context.Context, o opening) (plan pin.Plan, err error) {
	for _, server := range o.Servers {
		var c *Client
		if c, err = NewClient(server); err == nil {
			plan, err = c.Plan(ctx, r.quoter, o.Settings, o.key)
			c.Close()
		}
		if err == nil || refusedWith(err, http.StatusNotFound) {
			return plan, err
		}
		err = fmt.Errorf("%s: %w", server.URL, err)
	}
	return plan, err
}

func (r *rotator) fetch(ctx context.Context, settings pin.Settings) (key kbs.DiskKey, err error) {
	err = r.retry(ctx, settings, settings.Servers, func(c *Client) (err error) {
		key, err = c.Unlock(ctx, r.quoter, settings)
		return err
	})
	return key, err
}

func anyToken(luks.Token) bool { return true }

func generation(t luks.Token) int32 {
	_, n, _ := kbs.ParseKeyPath(t.Path)
	return n
}

// tokens reads the header afresh, and lists this Machine's tokens, the newest key first, and each key's by their slots.
func (r *rotator) tokens(ctx context.Context, device luks.Device) (*luks.Header, []luks.Token, error) {
	header, err := device.Header(ctx)
	if err != nil {
		return nil, nil, err
	}
	tokens := slices.DeleteFunc(slices.Clone(header.Tokens), func(t luks.Token) bool {
		id, _, ok := kbs.ParseKeyPath(t.Path)
		return !ok || id != r.id
	})
	slices.SortStableFunc(tokens, func(a, b luks.Token) int {
		return cmp.Or(cmp.Compare(generation(b), generation(a)), slices.Compare(a.Slots, b.Slots))
	})
	return header, tokens, nil
}

// open does what the next boot will do, with the first wanted token that works.
func (r *rotator) open(ctx context.Context, device luks.Device, wanted func(luks.Token) bool) (opening, error) {
	_, tokens, err := r.tokens(ctx, device)
	if err != nil {
		return opening{}, err
	}
	why := errors.New("it has none with a slot")
	for _, token := range tokens {
		if len(token.Slots) == 0 || !wanted(token) {
			continue
		}
		o := opening{Token: token}
		if o.key, why = r.fetch(ctx, token.Settings); why != nil {
			continue
		} else if o.passphrase, why = token.Open(o.key); why != nil {
			continue
		}
		if opens, err := device.Opens(ctx, token.Slots[0], o.passphrase); err != nil || opens {
			return o, err
		}
		why = errors.New("its passphrase does not open its slot")
	}
	return opening{}, fmt.Errorf("no token opens %s: %w", device, why)
}

// bind does steps 1 to 4 for the new key, and first for the old one if that needs a lower slot.
func (r *rotator) bind(ctx context.Context, device luks.Device, old opening, plan pin.Plan) (opening, error) {
	settings := old.Settings
	settings.Path, settings.Servers, settings.Network = plan.Path, plan.Servers, r.staticLinks(ctx)
	key, err := r.fetch(ctx, settings)
	if err != nil {
		return opening{}, fmt.Errorf("fetching the new key: %w", err)
	} else if key.Checksum() != plan.Checksum {
		return opening{}, errors.New("the new key is not the one that the plan names")
	} else if !hmac.Equal(plan.Succession, key.Succession(old.key.Checksum())) {
		// Whoever made this volume may have made its plan too, and would get the node's real key sealed into it.
		return opening{}, errors.New("the new key does not succeed this volume's; if the volume is the node's own, upgrade the broker")
	}
	header, err := device.Header(ctx)
	if err != nil {
		return opening{}, err
	}
	// With a null cipher, the old passphrase would open a slot that holds someone else's volume key.
	for slot, cipher := range header.SlotCiphers {
		if cipher != luks.Cipher && !r.initramfs.dataOnly() {
			return opening{}, fmt.Errorf("slot %s of %s has the cipher %.40q, and only %s is accepted", slot, device, cipher, luks.Cipher)
		}
	}
	// clevis tries slots in order, and must come to the old key first: in one boot every volume opens with the same
	// key, and the others may not have the new one yet. So where the numbers wrap around, the old key moves down first.
	if slot, err := header.FreeSlot(old.Slots[0]); err == nil && slot < old.Slots[0] {
		if old, err = r.addSlot(ctx, device, old, old.Settings, old.key); err != nil {
			return opening{}, err
		}
	}
	// What a move leaves behind goes now, also after a cut: tokens can be large, and the header may have room for only three.
	if err := r.remove(ctx, device, old, func(t luks.Token) bool { return reflect.DeepEqual(t.Settings, old.Settings) }); err != nil {
		return opening{}, err
	}
	return r.addSlot(ctx, device, old, settings, key)
}

// drafted is the passphrase in a token that is a draft for that key, and nil for any other.
func drafted(token luks.Token, key kbs.DiskKey) []byte {
	if len(token.Slots) > 0 {
		return nil
	}
	passphrase, err := token.Open(key)
	if err != nil {
		return nil
	}
	return passphrase
}

// addSlot gives the key a token, and the next free slot after the old one.
func (r *rotator) addSlot(ctx context.Context, device luks.Device, old opening, settings pin.Settings, key kbs.DiskKey) (opening, error) {
	header, tokens, err := r.tokens(ctx, device)
	if err != nil {
		return opening{}, err
	}
	var passphrase []byte
	for _, token := range tokens {
		if found := drafted(token, key); found != nil {
			passphrase = found
		}
	}
	resumed := passphrase != nil
	if !resumed {
		passphrase = []byte(rand.Text() + rand.Text())
	}
	jwe, err := pin.Seal(settings, key, passphrase)
	if err == nil && !resumed {
		err = device.AddToken(ctx, jwe)
	}
	if err != nil {
		return opening{}, err
	}
	slot, added := luks.Slot(0), false
	for _, candidate := range header.Unclaimed() {
		if resumed && !added {
			slot = candidate
			if added, err = device.Opens(ctx, slot, passphrase); err != nil {
				return opening{}, err
			}
		}
	}
	if !added {
		if slot, err = header.FreeSlot(old.Slots[0]); err != nil {
			return opening{}, fmt.Errorf("%s: %w", device, err)
		} else if err := device.AddSlot(ctx, slot, old.passphrase, passphrase); err != nil {
			return opening{}, err
		}
	}
	if err := device.AddToken(ctx, jwe, slot); err != nil {
		return opening{}, err
	}
	return r.open(ctx, device, func(t luks.Token) bool { return t.JWE == jwe })
}

// tidy does step 6. Right after a confirmation it removes every other token. Otherwise it removes only older
// generations and the kept token's draft, since the rest may be an administrator's or a later rotation's.
func (r *rotator) tidy(ctx context.Context, device luks.Device, kept opening, confirmed bool) error {
	return r.remove(ctx, device, kept, func(token luks.Token) bool {
		draft := drafted(token, kept.key)
		return confirmed || generation(token) < generation(kept.Token) || (draft != nil && hmac.Equal(draft, kept.passphrase))
	})
}

// remove wipes the slots of the unwanted tokens, and then each token. It never touches the kept one.
func (r *rotator) remove(ctx context.Context, device luks.Device, kept opening, unwanted func(luks.Token) bool) error {
	header, tokens, err := r.tokens(ctx, device)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(tokens, func(t luks.Token) bool { return t.ID == kept.ID }); i < 0 || !slices.Equal(tokens[i].Slots, kept.Slots) {
		return fmt.Errorf("the header of %s has changed since its token was proven, so no slot is wiped", device)
	}
	for _, token := range tokens {
		if token.ID == kept.ID || !unwanted(token) {
			continue
		}
		for _, slot := range token.Slots {
			if slices.Contains(kept.Slots, slot) || slices.Contains(header.Foreign, slot) {
				continue
			} else if err := device.KillSlot(ctx, slot, kept.passphrase); err != nil {
				return err
			}
		}
		if err := device.RemoveToken(ctx, token.ID); err != nil {
			return err
		}
	}
	return nil
}
