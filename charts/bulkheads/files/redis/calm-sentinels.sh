# Has a Sentinel connect again, if its connection to this pod makes it spin.
#
# A Service refuses connections until its new pod is known on the caller's node. Sentinel does not notice the first
# refusal, and Linux tries again a second later. If that succeeds, the socket reports the old error for good, and
# Sentinel burns a whole core on it. That can only happen while this pod is new, so this runs once.
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/sentinels.sh"

ROUNDS=3
SECONDS_IN_A_ROUND=3
# An idle Sentinel takes about a twentieth of this.
MOST_MILLISECONDS_IN_A_ROUND=200

cpu_milliseconds_of() {
  cli -h "$1" -p "$SENTINEL_PORT" info cpu 2>/dev/null |
    awk -F : '/^used_cpu_(sys|user):/ { used += $2 * 1000 } END { if (!NR) exit 1; printf "%d", used }'
}

# Closes the connections of the Sentinel at the address $1 to the server that the command $2 talks to.
hang_up_on() {
  name=sentinel-$(id_of "$1" | cut -c 1-8)-
  for id in $($2 client list | sed -n "s/^id=\([0-9]*\) .* name=$name.*/\1/p"); do
    $2 client kill id "$id" >/dev/null
  done
}

calm_if_spinning() {
  before=$(cpu_milliseconds_of "$1")
  sleep "$SECONDS_IN_A_ROUND"
  after=$(cpu_milliseconds_of "$1") && [ -n "$before" ] || return
  [ "$((after - before))" -gt "$MOST_MILLISECONDS_IN_A_ROUND" ] || return
  log "The Sentinel at $1 is busy: having it connect again"
  hang_up_on "$1" redis
  hang_up_on "$1" own_sentinel
}

until [ -e "$SENTINEL_IS_SET_UP" ] && answers "$(own_address)" "$REDIS_PORT"; do sleep 1; done
for _ in $(seq "$ROUNDS"); do
  for address in $(all_addresses); do calm_if_spinning "$address" & done
  wait
done
