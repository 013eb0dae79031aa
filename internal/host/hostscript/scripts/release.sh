# Ends the lifeline.
# Input:  $unless_fired: set if one that has fired is to go on
# Output: "fired" for such a one; "changed"
# shellcheck shell=sh disable=SC2154
if [ -n "$unless_fired" ] && [ -e "$run/lifeline/fired" ]; then
  echo fired
elif [ -e "$run/lifeline" ]; then
  rm -rf "$run/lifeline" && echo changed
fi
