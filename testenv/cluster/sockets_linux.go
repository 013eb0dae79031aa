package cluster

import (
	"bufio"
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// makeSockets answers each type of socket with the descriptor of a new one, which stays open until the next question.
const makeSockets = `$| = 1; while (<STDIN>) { close S; socket S, 2, $_, 0 or die $!; print fileno S, "\n" }`

// DialFromCgroups makes this process's connections from each node belong to the node's cgroup, as those of the node's
// own programs do. Calico balances TCP when a socket of that cgroup connects, and leaves any other unserved.
func (c *Cluster) DialFromCgroups() error {
	for _, node := range c.Nodes() {
		if _, done := socketSwaps.Load(network(node)); done {
			continue
		}
		swap, err := c.startSocketMaker(node)
		if err != nil {
			return fmt.Errorf("making sockets on %s: %w", node, err)
		}
		socketSwaps.Store(network(node), swap)
	}
	return nil
}

// startSocketMaker starts a process that ends with the node, or with this one.
func (c *Cluster) startSocketMaker(node string) (socketSwap, error) {
	group, err := c.cgroupOf(node)
	if err != nil {
		return nil, err
	}
	root := "/sys/fs/cgroup"
	if exists(root + "/unified") {
		root += "/unified"
	}
	maker := exec.Command("sh", "-ec", `echo $$ >"$0"; exec nsenter --net="$1" perl -e "$2"`,
		filepath.Join(root, group, "cgroup.procs"), network(node).path(), makeSockets)
	questions, inErr := maker.StdinPipe()
	stdout, outErr := maker.StdoutPipe()
	if err := cmp.Or(inErr, outErr, maker.Start()); err != nil {
		return nil, err
	}
	process, err := unix.PidfdOpen(maker.Process.Pid, 0)
	answers := bufio.NewReader(stdout)
	var mutex sync.Mutex
	return func(protocol string, fd int) error {
		mutex.Lock()
		defer mutex.Unlock()
		kind, theirs := unix.SOCK_STREAM, 0
		if strings.HasPrefix(protocol, "udp") {
			kind = unix.SOCK_DGRAM
		}
		_, askErr := fmt.Fprintln(questions, kind)
		if _, err := fmt.Fscanln(answers, &theirs); cmp.Or(askErr, err) != nil {
			return cmp.Or(askErr, err)
		}
		socket, err := unix.PidfdGetfd(process, theirs, 0)
		if err != nil {
			return err
		}
		defer unix.Close(socket)
		// The maker must let go of it, or our close would not end the connection.
		_, askErr = fmt.Fprintln(questions, unix.SOCK_DGRAM)
		_, err = fmt.Fscanln(answers, &theirs)
		return cmp.Or(askErr, err, unix.SetNonblock(socket, true), unix.Dup3(socket, fd, unix.O_CLOEXEC))
	}, err
}
