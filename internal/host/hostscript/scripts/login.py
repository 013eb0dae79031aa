# api_get for a host without curl. It runs on Python 3.6.
# Input:  URL SECONDS CA CERTIFICATE KEY as arguments, and the token on standard input
# Output: as api_get in login.sh
import socket
import ssl
import sys
from urllib.parse import urlsplit

CANNOT_CONNECT, OTHER_FAILURE, UNTRUSTED = 7, 35, 60
url, seconds, ca, certificate, key = sys.argv[1:]
url, token = urlsplit(url), sys.stdin.read()


def finish(code, status, connected, problem=""):
    print(status, connected, end="")
    print(problem, end="", file=sys.stderr)
    sys.exit(code)


try:
    connection = socket.create_connection((url.hostname, url.port or 443), float(seconds))
except socket.gaierror as error:
    finish(OTHER_FAILURE, "000", 0, error)
except OSError as error:
    finish(CANNOT_CONNECT, "000", 0, error)

request = "GET %s?%s HTTP/1.0\r\nHost: %s\r\n" % (url.path, url.query, url.netloc)
if token:
    request += "Authorization: Bearer %s\r\n" % token
try:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca:
        context.load_verify_locations(ca)
    else:
        context.load_default_certs()
    if certificate:
        context.load_cert_chain(certificate, key)
    connection = context.wrap_socket(connection, server_hostname=url.hostname)
    connection.sendall((request + "\r\n").encode())
    finish(0, int(connection.makefile("rb").readline().split()[1]), 1)
except (OSError, ValueError, IndexError) as error:
    finish(UNTRUSTED if "CERTIFICATE_VERIFY_FAILED" in str(error) else OTHER_FAILURE, "000", 1, error)
