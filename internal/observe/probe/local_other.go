//go:build !linux

package probe

// ThisMachine is nil, since only Linux can hold back a handshake's last ACK.
func ThisMachine() Client { return nil }
