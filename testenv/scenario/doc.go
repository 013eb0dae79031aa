// Package scenario tests the whole tool, from the command line down, against the in-memory world.
package scenario
