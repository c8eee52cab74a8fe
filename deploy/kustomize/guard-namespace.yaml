# Written by 'make generate'. Do not edit.
# Makes an overlay's "namespace" reach the guard too.
namespace:
- kind: ValidatingAdmissionPolicyBinding
  path: spec/paramRef/namespace
