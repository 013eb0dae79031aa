# Lists the TCP ports on which something listens. Changes nothing.
# Input:  none
# Output: listens PORT  in hexadecimal
#         end
# shellcheck shell=sh

# A listening socket has state 0A, and its peer's port is 0.
grep -hs ':0000 0A ' /proc/net/tcp /proc/net/tcp6 | while read -r _ address _; do
  echo "listens ${address#*:}"
done
echo end
