// Package version says which release this is.
package version

// Version is set by the linker in a release build.
var Version = "0.2.0"

// Image is this release's container image.
func Image() string { return "ghcr.io/tecoperator/tec-operator:" + Version }
