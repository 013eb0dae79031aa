# Asks the agent of a network plugin what it does now. Changes nothing.
# shellcheck shell=sh disable=SC2154

# respond HOST PORT PAGE prints a whole HTTP response.
respond() {
  if has curl; then
    curl -q -gis --noproxy '*' -m 3 "http://$1:$2$3"
  else
    # shellcheck disable=SC2016
    timeout 3 bash --norc -c 'exec <>"/dev/tcp/${1//[][]/}/$2" && printf "GET %s HTTP/1.0\r\n\r\n" "$3" >&0 && exec cat' - "$@"
  fi 2>/dev/null
}

# The oldest is the agent: between fork and exec, its children look like it.
agent='' born=''
for pid in $(processes "$programs" | cut -d' ' -f1); do
  tr '\0' '\n' <"/proc/$pid/cmdline" | grep -qxE -e "$argument" && read -r stat <"/proc/$pid/stat" || continue
  # shellcheck disable=SC2086
  set -- ${stat##*) }
  if [ -z "$agent" ] || [ "${20}" -lt "$born" ]; then agent=$pid born=${20}; fi
done 2>/dev/null

if [ -n "$agent" ]; then
  read -r uptime _ </proc/uptime
  echo "age $((${uptime%.*}${uptime#*.} - born))"
  tr '\0' '\n' <"/proc/$agent/environ" | sed -n 's/^KUBERNETES_SERVICE_HOST=/server /p'
  for key in $keys; do
    file=/proc/$agent/root$directory/$key
    [ ! -f "$file" ] || echo "setting $key $(head -c 64 "$file" | encode)"
  done
fi 2>/dev/null
if has curl || { has bash && has timeout; }; then
  echo "response $(respond "$host" "$port" "$page" | head -c 8192 | encode)"
  [ -z "$(respond localhost 10256 /healthz)" ] || echo health-port
fi
echo end
