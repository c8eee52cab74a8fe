# Releases a resource only if the attestation policy named it, in this epoch.
package policy

import rego.v1

default allow := false

allow if {
	data.plugin == "resource"
	count(input.submods) == 1
	appraisal := input.submods.cpu0
	appraisal["ear.status"] == "affirming"
	appraisal["tec.epoch"] == "@EPOCH@"
	concat("/", data["resource-path"]) in appraisal["tec.paths"]
}

# The readiness probe may read one resource, which is no secret; see probe.go.
allow if {
	data.plugin == "resource"
	input["tec.probe"] == true
	data["resource-path"] == ["tec", "status", "filled"]
}
