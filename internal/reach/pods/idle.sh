# The pod's own process. It ends once no shell has been open for a minute, as after a crash of the client.
# shellcheck shell=sh
PATH=/host-bin:/usr/bin
idle=0
while [ "$idle" -lt 60 ]; do
  sleep 5 || exit
  idle=$((idle + 5))
  { read -r pid </dev/kpmigrate && kill -0 "$pid"; } 2>/dev/null && idle=0
done
exit 0
