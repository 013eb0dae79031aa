package scripting

// Abilities is what a host was found to be able to do. Each was tried, since a program's presence proves little:
// Flatcar's bash is built without /dev/tcp, and a python3 may be a stub that only says how to install one.
type Abilities struct {
	// Interpreter is "perl" or "python3", whichever first opened a socket. It is empty if neither did. Perl may come
	// without any module.
	Interpreter string
	// NoHTTP is set if none of perl, curl, wget and bash could ask for a page.
	NoHTTP bool
}

// HTTPClients names, for messages, what http_get can use.
const HTTPClients = "curl, wget, perl, or a bash with /dev/tcp"

// ParseAbilities reads the line "interpreter NAME", and what http_get prints where it has no client.
func ParseAbilities(reply Reply) Abilities {
	return Abilities{Interpreter: reply.Last("interpreter"), NoHTTP: reply.Has("no-http-client")}
}
