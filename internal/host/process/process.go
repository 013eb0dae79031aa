// Package process holds the shell functions by which every script finds a host's proxies.
package process

import (
	_ "embed"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

//go:embed process.sh
var functions string

// Functions defines processes, proxy_pids, disguised_proxies, privileged and flag.
func Functions() string { return remote.Compact(functions) }
