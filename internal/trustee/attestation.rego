# Says which resources a quote may have. All that it compares with is in reference
# values; see values.go.
package policy

import rego.v1

quote := input.tpm

shard(prefix, key) := query_reference_value(concat("", [prefix, replace(replace(key, "+", "-"), "/", "_")]))

default approved := false

approved if {
	quote.pcr23
	not quote.pcr24
	some boot in shard("tec_boots_", substring(quote.pcr04, 0, 2))
	boot.pcr04 == quote.pcr04
	every register, values in boot.linked {
		quote[register] in values
	}
	on_platform(boot)
}

on_platform(boot) if boot.pinned == ""

on_platform(boot) if {
	boot.pinned != ""
	concat(":", [boot.pinned, quote.pcr07]) in shard("tec_pcr07_", substring(quote.pcr07, 0, 2))
}

paths := [grant.path |
	approved
	some grant in shard("tec_grants_", substring(quote.ak_public, 100, 2))
	grant.ak == quote.ak_public
]

default trust_claims := {"executables": 96}

trust_claims := {"executables": 3} if count(paths) > 0

extensions := [
	{"name": "tec.epoch", "key": -70001, "value": "@EPOCH@"},
	{"name": "tec.paths", "key": -70002, "value": paths},
]
