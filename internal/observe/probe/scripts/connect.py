# connect.pl for a host with python3 and no perl. The arguments, the input and the output are the same.
import errno
import os
import select
import socket
import struct
import sys
import time

SO_ORIGINAL_DST = 80
MOST_OPEN = 900
QUESTIONS = {
    "dns": b"kp\0\0\0\1\0\0\0\0\0\0\2id\6server\0\0\20\0\3",
    "http": b"GET /healthz HTTP/1.0\r\n\r\n",
}

burst, tick, timeout = int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])
lines = sys.stdin.read().splitlines()
answers = ["untried"] * len(lines)
open_tries = {}


def failure(number):
    return "refused" if number == errno.ECONNREFUSED else "silent"


class Try:
    def __init__(self, index):
        self.index = index
        self.protocol, self.address, port = lines[index].split()
        self.port = int(port)
        self.asked = False
        self.until = time.monotonic() + timeout
        self.family = socket.AF_INET6 if ":" in self.address else socket.AF_INET
        kind = socket.SOCK_DGRAM if self.protocol == "dns" else socket.SOCK_STREAM
        self.socket = socket.socket(self.family, kind)
        self.socket.setblocking(False)
        if self.protocol not in QUESTIONS:
            self.socket.setsockopt(socket.SOL_TCP, socket.TCP_QUICKACK, 0)
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def start(self):
        open_tries[self.socket.fileno()] = self
        error = self.socket.connect_ex((self.address, self.port))
        if error not in (0, errno.EINPROGRESS):
            self.finish(failure(error))

    def finish(self, answer):
        answers[self.index] = answer
        del open_tries[self.socket.fileno()]
        self.socket.close()

    def packed(self, address):
        return socket.inet_pton(self.family, address.split("%")[0])

    def far_end(self):
        level, layout = socket.SOL_IP, "!2xH4s8x"
        if self.family == socket.AF_INET6:
            level, layout = socket.IPPROTO_IPV6, "!2xH4x16s4x"
        try:
            return struct.unpack(layout, self.socket.getsockopt(level, SO_ORIGINAL_DST, struct.calcsize(layout)))
        except OSError:
            peer = self.socket.getpeername()
            return peer[1], self.packed(peer[0])

    def where_it_went(self):
        port, host = self.far_end()
        if (port, host) != (self.port, self.packed(self.address)):
            return "diverted"
        return "own" if self.packed(self.socket.getsockname()[0]) == host else "ok"

    def was_sent_again(self):
        info = self.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)
        return struct.unpack("100xI", info)[0] > 0

    def connected(self):
        error = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if error:
            self.finish(failure(error))
        elif self.protocol == "sturdy" and self.was_sent_again():
            self.finish("silent")
        elif self.protocol in QUESTIONS:
            self.socket.send(QUESTIONS[self.protocol])
            self.asked = True
        else:
            self.finish(self.where_it_went())

    def answered(self):
        words = self.socket.recv(512).split()
        if self.protocol == "dns":
            self.finish("ok")
        elif len(words) > 1 and words[0].startswith(b"HTTP/") and words[1].isdigit():
            self.finish(words[1].decode())
        else:
            self.finish("silent")


def attend(seconds):
    reading = [fd for fd, one in open_tries.items() if one.asked]
    writing = [fd for fd, one in open_tries.items() if not one.asked]
    # The time is taken first, so that waiting for a core afterwards expires no try.
    now = time.monotonic()
    readable, writable, _ = select.select(reading, writing, [], seconds)
    for fd in readable + writable:
        one = open_tries[fd]
        try:
            if one.asked:
                one.answered()
            else:
                one.connected()
        except OSError as error:
            one.finish(failure(error.errno))
    for one in list(open_tries.values()):
        if now >= one.until and one.socket.fileno() not in writable:
            one.finish("silent")


try:
    os.nice(-10)
except OSError:
    pass

started, due = 0, 0
while started < len(lines) or open_tries:
    may_start = started < len(lines) and len(open_tries) < MOST_OPEN
    if may_start and time.monotonic() >= due:
        due = time.monotonic() + tick
        for index in range(started, min(started + burst, len(lines))):
            started += 1
            try:
                Try(index).start()
            except OSError:
                pass  # it stays untried, as on a host without IPv6
    if may_start and started < len(lines):
        attend(max(0, due - time.monotonic()))
    elif open_tries:
        attend(0.05)
print("answers", *answers)
