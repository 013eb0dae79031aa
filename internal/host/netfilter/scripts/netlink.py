# The netlink client for a host without perl, such as RHEL's. netlink.pl describes the commands and what they print.
# It runs on Python 3.6, and imports only what starts quickly.
import _socket
import os
import struct
import sys
import time

CONNTRACK, IPSET, NFACCT, NFTABLES = (
    number << 8 for number in (NFNL_SUBSYS_CTNETLINK, NFNL_SUBSYS_IPSET, NFNL_SUBSYS_ACCT, NFNL_SUBSYS_NFTABLES))
FAMILIES = dict(ip=AF_INET, iptables=AF_INET, IPv4=AF_INET, ip6=AF_INET6, ip6tables=AF_INET6, IPv6=AF_INET6)
PROTOCOLS = dict(tcp=IPPROTO_TCP, udp=IPPROTO_UDP, sctp=IPPROTO_SCTP)


def attr(kind, value):
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def text(kind, value):
    return attr(kind, value.encode() + bytes(1))


def name(value):
    return value.partition(bytes(1))[0].decode("ascii", "backslashreplace")


def number(value):
    return int.from_bytes(value, "big")


def attrs(data):
    at = 0
    while at + 4 <= len(data):
        size, kind = struct.unpack_from("=HH", data, at)
        if size < 4:
            return
        yield kind & ~(NLA_F_NESTED | NLA_F_NET_BYTEORDER), data[at + 4:at + size]
        at += (size + 3) & ~3


def dig(data, *path):
    for kind in path:
        data = dict(attrs(data)).get(kind, b"")
    return data


def address(value):
    if len(value) == 4:
        return ".".join(map(str, value))
    return ":".join(value[at:at + 2].hex() for at in range(0, 16, 2))


def message(kind, flags, first, body, subsystem=0):
    header = struct.pack("=LHHLL", 20 + len(body), kind, flags | NLM_F_REQUEST, 1, 0)
    return header + struct.pack(">BBH", first, 0, subsystem) + body


# Yields the body and the family of each reply, and raises the kernel's error.
def call(request, bus=NETLINK_NETFILTER):
    socket = _socket.socket(AF_NETLINK, SOCK_RAW, bus)
    socket.send(request)
    while True:
        data, at = socket.recv(65536), 0
        while at < len(data):
            size, kind, error = struct.unpack_from("=LH10xl", data, at)
            if kind in (NLMSG_ERROR, NLMSG_DONE):
                if error:
                    raise OSError(-error, os.strerror(-error))
                return
            yield data[at + 20:at + size], data[at + 16]
            at += (size + 3) & ~3


# Yields nothing where the kernel lacks the subsystem or the object.
def ask(kind, family=0, body=b"", flags=NLM_F_DUMP):
    try:
        yield from call(message(kind, flags, family, body))
    except OSError as error:
        if error.errno not in (ENOENT, EINVAL, EOPNOTSUPP):
            raise


def ipset(body):
    return attr(IPSET_ATTR_PROTOCOL, bytes([IPSET_PROTOCOL_MIN])) + body


def kube_sets():
    names_only = attr(IPSET_ATTR_FLAGS | NLA_F_NET_BYTEORDER, struct.pack(">L", IPSET_FLAG_LIST_SETNAME))
    names = [name(dig(reply, IPSET_ATTR_SETNAME)) for reply, _ in ask(IPSET | IPSET_CMD_LIST, AF_INET, ipset(names_only))]
    return [found for found in names if found.startswith("KUBE-")]


def counters():
    return [name(dig(reply, NFACCT_NAME)) for reply, _ in ask(NFACCT | NFNL_MSG_ACCT_GET)]


# Yields each UDP flow: its attributes, its family, where it was sent, and where its replies come from.
def udp_flows():
    udp = attr(CTA_PROTO_NUM, bytes([IPPROTO_UDP]))
    for reply, family in ask(CONNTRACK | IPCTNL_MSG_CT_GET):
        if udp not in reply:
            continue
        flow = dict(attrs(reply))
        out, back = flow[CTA_TUPLE_ORIG], flow[CTA_TUPLE_REPLY]
        if number(dig(out, CTA_TUPLE_PROTO, CTA_PROTO_NUM)) != IPPROTO_UDP:
            continue
        source, destination = (CTA_IP_V4_SRC, CTA_IP_V4_DST) if family == AF_INET else (CTA_IP_V6_SRC, CTA_IP_V6_DST)
        sent_to = address(dig(out, CTA_TUPLE_IP, destination)), number(dig(out, CTA_TUPLE_PROTO, CTA_PROTO_DST_PORT))
        answered_by = address(dig(back, CTA_TUPLE_IP, source)), number(dig(back, CTA_TUPLE_PROTO, CTA_PROTO_SRC_PORT))
        yield flow, family, sent_to, answered_by


def print_udp_keys(family, table, map_name):
    for reply, _ in ask(NFTABLES | NFT_MSG_GETSETELEM, family, text(NFTA_TABLE_NAME, table) + text(NFTA_SET_ELEM_LIST_SET, map_name)):
        for _, element in attrs(dig(reply, NFTA_SET_ELEM_LIST_ELEMENTS)):
            key = dig(element, NFTA_SET_ELEM_KEY, NFTA_DATA_VALUE)
            if key[-8] == IPPROTO_UDP:
                prefix = address(key[:-8]) + " . " if key[:-8] else ""
                print("%sudp . %d" % (prefix, number(key[-4:-2])))


def list_nftables(detail, large):
    try:
        tables = list(call(message(NFTABLES | NFT_MSG_GETTABLE, NLM_F_DUMP, 0, b"")))
    except OSError as error:
        if error.errno in (EINVAL, EOPNOTSUPP):
            return
        raise
    print("= nftables")
    for reply, family in tables:
        ip = {AF_INET: "ip", AF_INET6: "ip6"}.get(family)
        table = name(dig(reply, NFTA_TABLE_NAME))
        if ip and table == "nat" and number(dig(reply, NFTA_TABLE_USE)) >= large:
            print("large %stables" % ip)
        if ip and table in ("kube-proxy", "kpmigrate-bridge"):
            print("table", ip, table)
            if detail:
                print_udp_keys(family, table, "service-ips")
                print_udp_keys(family, table, "service-nodeports")


def member_entry(member):
    entry = str(number(member.get(IPSET_ATTR_PORT, b"")))
    if IPSET_ATTR_IP in member:
        protocol = {value: key for key, value in PROTOCOLS.items()}.get(number(member.get(IPSET_ATTR_PROTO, b"")), "")
        entry = "%s,%s:%s" % (address(next(attrs(member[IPSET_ATTR_IP]))[1]), protocol, entry)
    if IPSET_ATTR_IP2 in member:
        entry += "," + address(next(attrs(member[IPSET_ATTR_IP2]))[1])
    if IPSET_ATTR_CIDR2 in member:
        entry += "/%d" % number(member[IPSET_ATTR_CIDR2])
    return entry


def list_ipsets(detail, _):
    print("= ipsets")
    wanted = ["CLUSTER-IP", "EXTERNAL-IP", "LOAD-BALANCER", "NODE-PORT"]
    if detail == 3:
        wanted.append("LOOP-BACK")
    for set_name in kube_sets():
        print("create", set_name)
        if any(word in set_name for word in wanted):
            for reply, _ in ask(IPSET | IPSET_CMD_LIST, AF_INET, ipset(text(IPSET_ATTR_SETNAME, set_name))):
                for _, member in attrs(dig(reply, IPSET_ATTR_ADT)):
                    print("add", set_name, member_entry(dict(attrs(member))))


def list_nfacct(*_):
    print("= nfacct", *counters(), sep="\n")


def list_conntrack(*_):
    print("= conntrack")
    for _, _, sent_to, answered_by in udp_flows():
        print("src=- dst=%s dport=%d src=%s sport=%d" % (sent_to + answered_by))


def list_subjects(detail, large, *subjects):
    listers = dict(nftables=list_nftables, ipsets=list_ipsets, nfacct=list_nfacct, conntrack=list_conntrack)
    for subject in subjects:
        listers[subject](int(detail), int(large))


def exists_in_nftables(family, table, chain=None):
    get, body = NFT_MSG_GETTABLE, text(NFTA_TABLE_NAME, table)
    if chain:
        get, body = NFT_MSG_GETCHAIN, body + text(NFTA_CHAIN_NAME, chain)
    return any(ask(NFTABLES | get, family, body, NLM_F_ACK))


def glance(subsystems, names):
    if "nf_tables" in subsystems:
        if any(exists_in_nftables(family, *path.split("/")) for path in names.split() for family in (AF_INET, AF_INET6)):
            sys.exit(1)
    if "ip_set" in subsystems and kube_sets() or "acct" in subsystems and counters():
        sys.exit(1)


def print_chains(command):
    chains = {}
    for reply, _ in ask(NFTABLES | NFT_MSG_GETCHAIN, FAMILIES[command]):
        chains.setdefault(name(dig(reply, NFTA_TABLE_NAME)), []).append(":" + name(dig(reply, NFTA_CHAIN_NAME)))
    for table in sorted(chains):
        print("*" + table, *chains[table], "COMMIT", sep="\n")


def print_links(families, links):
    for family in families.split():
        for link in links.split():
            table, chain, target = link.split("/")
            rules = ask(NFTABLES | NFT_MSG_GETRULE, FAMILIES[family], text(NFTA_TABLE_NAME, table) + text(NFTA_RULE_CHAIN, chain))
            found = any(target.encode() in dig(rule, NFTA_RULE_EXPRESSIONS) for rule, _ in rules)
            print("rules", family, "present" if found else "missing", chain, target)


# The kernel lets go of a deleted rule's sets and counters a moment after the transaction.
def when_free(request):
    for _ in range(60):
        try:
            return list(call(request))
        except OSError as error:
            if error.errno not in (EBUSY, IPSET_ERR_BUSY):
                raise
        time.sleep(0.05)
    raise OSError(EBUSY, os.strerror(EBUSY))


def delete_nftable(family, table):
    begin, end = (message(kind, 0, 0, b"", NFNL_SUBSYS_NFTABLES) for kind in (NFNL_MSG_BATCH_BEGIN, NFNL_MSG_BATCH_END))
    list(call(begin + message(NFTABLES | NFT_MSG_DELTABLE, NLM_F_ACK, FAMILIES[family], text(NFTA_TABLE_NAME, table)) + end))


def delete_set(set_name):
    when_free(message(IPSET | IPSET_CMD_DESTROY, NLM_F_ACK, AF_INET, ipset(text(IPSET_ATTR_SETNAME, set_name))))


def delete_counter(counter):
    when_free(message(NFACCT | NFNL_MSG_ACCT_DEL, NLM_F_ACK, 0, text(NFACCT_NAME, counter)))


def delete_server(protocol, host, port):
    reply, _ = next(call(message(GENL_ID_CTRL, NLM_F_ACK, CTRL_CMD_GETFAMILY, text(CTRL_ATTR_FAMILY_NAME, "IPVS")), NETLINK_GENERIC))
    ipvs, = struct.unpack("=H", dig(reply, CTRL_ATTR_FAMILY_ID))
    family = AF_INET6 if ":" in host else AF_INET
    server = (attr(IPVS_SVC_ATTR_AF, struct.pack("=H", family))
              + attr(IPVS_SVC_ATTR_PROTOCOL, struct.pack("=H", PROTOCOLS[protocol]))
              + attr(IPVS_SVC_ATTR_ADDR, struct.pack("16s", _socket.inet_pton(family, host)))
              + attr(IPVS_SVC_ATTR_PORT, struct.pack(">H", int(port))))
    list(call(message(ipvs, NLM_F_ACK, IPVS_CMD_DEL_SERVICE, attr(IPVS_CMD_ATTR_SERVICE, server)), NETLINK_GENERIC))


def delete_flow(flow, family):
    key = attr(CTA_TUPLE_ORIG | NLA_F_NESTED, flow[CTA_TUPLE_ORIG])
    if CTA_ZONE in flow:
        key += attr(CTA_ZONE, flow[CTA_ZONE])
    list(call(message(CONNTRACK | IPCTNL_MSG_CT_DELETE, NLM_F_ACK, family, key)))


def delete_all():
    deleters = dict(nftable=delete_nftable, set=delete_set, counter=delete_counter, server=delete_server)
    destinations, problems = set(), []

    def attempt(what, delete, *arguments):
        try:
            delete(*arguments)
        except OSError as error:
            if error.errno not in (ENOENT, ESRCH):
                problems.append("deleting %s: %s" % (what, error.strerror))

    for line in sys.stdin:
        kind, *words = line.split()
        if kind == "flow":
            destinations.add((words[0], int(words[1])))
        else:
            attempt(line.strip(), deleters[kind], *words)
    if destinations:
        for flow, family in [found[:2] for found in udp_flows() if found[2] in destinations]:
            attempt("a UDP conntrack entry", delete_flow, flow, family)
    if problems:
        sys.exit("\n".join(problems))


COMMANDS = dict(list=list_subjects, chains=print_chains, links=print_links, delete=delete_all)
words = sys.argv[1:]
try:
    if words[0] == "glance":
        glance(*words[1:3])
        words = words[3:]
    COMMANDS[words[0]](*words[1:])
except OSError as failure:
    sys.exit("netlink: " + failure.strerror)
