// Package e2e tests the kpmigrate binary on the cluster of package testenv.
//
// Tests without a build tag share one cluster, and each leaves it as it found it. They use the cluster of
// `testenv up` if there is one. The tag e2e adds longer tests and those that need a cluster of their own, and the tag
// chaos adds every fault. KPMIGRATE_BINARY names a binary to test in place of a fresh build.
package e2e
