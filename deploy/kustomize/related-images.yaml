# Written by 'make generate'. Do not edit.
# Makes an overlay's "images" change the RELATED_IMAGE_* variables too.
images:
- kind: Deployment
  path: spec/template/spec/containers[]/env[]/value
