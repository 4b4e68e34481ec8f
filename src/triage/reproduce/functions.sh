#!/bin/sh
# The functions of every repro.sh. convfuzz adds the settings and the call.

limited() {
  if command -v timeout >/dev/null; then timeout -k 1 "$@"; else shift && "$@"; fi
}

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# The shell gives 126 or 127 for a program that it cannot start.
died() {
  case $1 in 126 | 127) echo "cannot tell: the program did not start" >&2 && exit 125 ;; esac
  fail "status $1"
}

# A worker: ask SECONDS COMMAND REQUESTS REPLIES COUNT SHAPE
ask() {
  limited "$1" sh -c "$2" 3<"$3" 4>"$4" || died $?
  answers=$(LC_ALL=C tr -d ' \000' <"$4" | LC_ALL=C grep -a '"status":')
  [ "$(printf '%s\n' "$answers" | LC_ALL=C grep -ac '"status":"ok"')" -eq "$5" ] || fail "$(tail -n 1 "$4")"
  printf '%s\n' "$answers" | tail -n 1 | LC_ALL=C grep -aqF "\"shape\":$6" || fail "wanted shape $6"
  ! printf '%s\n' "$answers" | LC_ALL=C grep -aq '"damaged":\["' || fail "it wrote outside its result"
}

# compare REPLIES WANT, where each line of WANT has a value, a tolerance, and 1 if NaN may appear.
compare() {
  tail -c $((4 * $(wc -l <"$2"))) "$1" | LC_ALL=C od -An -v -t f4 | tr -s ' ' '\n' | sed '/^$/d' | paste - "$2" | LC_ALL=C awk '
    { right = tolower($1) ~ /nan|inf/ ? $4 : $2 != "NaN" && $1 - $2 <= $3 && $2 - $1 <= $3 }
    !right && wrong++ < 6 { print "element " NR - 1 ": wanted " $2 ", got " $1 }
    END { exit wrong > 0 }' || fail "wrong result"
}
