// Package packaging tests what dist.sh builds, and `go install`. Its tests need the build tag e2e.
package packaging
