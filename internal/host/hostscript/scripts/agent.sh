# Asks the agent of a network plugin what it does now. It changes nothing.
# Input:  $programs and $argument, patterns for its name and for one of its arguments; $url, its health page;
#         $directory in its container, with a file for each of $keys
# Output: age HUNDREDTHS, server ADDRESS, setting KEY BASE64, if it runs
#         response BASE64, which is what http_get printed; health-port, if anything answers on kube-proxy's;
#         cut-off, if the lifeline has fired; then "end"
# shellcheck shell=sh disable=SC2154

# find_agent sets $agent and $born. The oldest is the agent: between fork and exec, its children look like it.
find_agent() {
  agent='' born=''
  while read -r pid _; do
    [ -n "$pid" ] && read_args "$pid" && printf '%s\n' "$args" | grep -qxE -e "$argument" || continue
    read -r stat 2>/dev/null <"/proc/$pid/stat" || continue # it may have ended
    # shellcheck disable=SC2086
    set -- ${stat##*) }
    start_time=${20}
    if [ -z "$agent" ] || [ "$start_time" -lt "$born" ]; then agent=$pid born=$start_time; fi
  done <<FOUND
$(processes "$programs")
FOUND
}

find_agent
if [ -n "$agent" ]; then
  read -r uptime _ </proc/uptime
  echo "age $((${uptime%.*}${uptime#*.} - born))"
  tr '\0' '\n' <"/proc/$agent/environ" | sed -n 's/^KUBERNETES_SERVICE_HOST=/server /p'
  for key in $keys; do
    file=/proc/$agent/root$directory/$key
    [ ! -f "$file" ] || echo "setting $key $(head -c 64 "$file" | encode)"
  done
fi
if response=$(http_get "$url"); then
  echo "response $(printf %s "$response" | encode)"
  case $(http_get http://127.0.0.1:10256/healthz) in *'http-status '[1-5]*) echo health-port ;; esac
fi
[ ! -e "$run/lifeline/fired" ] || echo cut-off
echo end
