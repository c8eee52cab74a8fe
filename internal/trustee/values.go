package trustee

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tecoperator/tec-operator/internal/attest/boot"
	"github.com/tecoperator/tec-operator/internal/attest/evidence"
	bootpolicy "github.com/tecoperator/tec-operator/internal/policy/boot"
	"github.com/tecoperator/tec-operator/internal/wire/kbs"
)

// Each table that the attestation policy consults is cut into a fixed set of reference
// values, its shards, by two characters of what is looked up. So a look-up or a new node
// touches one small value. And although Trustee can neither list nor delete values,
// writing every shard leaves nothing of what an earlier operator wrote.
const (
	bootsPrefix  = "tec_boots_"
	pcr7Prefix   = "tec_pcr07_"
	grantsPrefix = "tec_grants_"

	// akOffset is well inside the modulus of any key that we accept.
	akOffset = 100
)

// MaxGrantsPerShard keeps a shard within one request. Only keys that were chosen to
// fall into one shard come near it.
const MaxGrantsPerShard = 256

// Shard names a reference value.
type Shard string

// shards holds the entries of each shard that has any, as sorted JSON texts.
type shards map[Shard][]string

func shardNames(prefix, alphabet string) (names []Shard) {
	for _, a := range alphabet {
		for _, b := range alphabet {
			names = append(names, Shard(prefix+string(a)+string(b)))
		}
	}
	return names
}

var (
	bootShards = sync.OnceValue(func() []Shard {
		const hex = "0123456789abcdef"
		return append(shardNames(pcr7Prefix, hex), shardNames(bootsPrefix, hex)...)
	})
	grantShards = sync.OnceValue(func() []Shard {
		return shardNames(grantsPrefix, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_")
	})
)

func (s shards) sorted() shards {
	for name, entries := range s {
		slices.Sort(entries)
		s[name] = slices.Compact(entries)
	}
	return s
}

func encode[T any](entry T) string {
	encoded, _ := json.Marshal(entry) //nolint:errchkjson // our own plain structs
	return string(encoded)
}

func list(entries []string) json.RawMessage {
	return json.RawMessage("[" + strings.Join(entries, ",") + "]")
}

// Boots are the approved boots, as reference values. The zero value approves none.
type Boots struct{ shards shards }

// NewBoots spells out what the policy allows of a node with no event log.
func NewBoots(p *bootpolicy.Policy) Boots {
	bare, s := p.Bare(), shards{}
	for _, b := range bare.Boots {
		linked := map[string][]boot.Digest{}
		for index, values := range b.Linked {
			linked[fmt.Sprintf("pcr%02d", index)] = values
		}
		name := Shard(bootsPrefix + b.PCR4[:2])
		s[name] = append(s[name], encode(struct {
			PCR4   boot.Digest              `json:"pcr04"`
			Linked map[string][]boot.Digest `json:"linked"`
			Pinned bootpolicy.ShimKeys      `json:"pinned"`
		}{b.PCR4, linked, b.Pinned}))
	}
	for signers, values := range bare.PCR7 {
		for _, value := range values {
			name := Shard(pcr7Prefix + value[:2])
			s[name] = append(s[name], encode(string(signers)+":"+string(value)))
		}
	}
	return Boots{s.sorted()}
}

// Grant lets one attestation key have one resource.
type Grant struct {
	Path  string
	Shard Shard
	entry string
}

// NewGrant makes one.
func NewGrant(ak evidence.AK, path string) Grant {
	der := ak.DER()
	return Grant{path, Shard(grantsPrefix + base64.URLEncoding.EncodeToString(der)[akOffset:][:2]), encode(struct {
		AK   []byte `json:"ak"`
		Path string `json:"path"`
	}{der, path})}
}

// Content is what a Trustee should hold. It never changes once it is handed over.
type Content struct {
	Boots  Boots
	Grants []Grant
	// Keys holds the resource of each grant, by its path.
	Keys map[string]kbs.DiskKey
	// Absent lists resources to delete. One that is neither here nor in Keys is left,
	// and nobody can have it.
	Absent []string
}
