# Asks for a proxy that has no process of its own.
# shellcheck shell=sh
fetch 127.0.0.1:10249 2>/dev/null | while read -r line; do
  case $line in kube*) echo "metric $line" ;; *) echo "mode $line" ;; esac
done
