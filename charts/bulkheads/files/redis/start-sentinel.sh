# Starts Sentinel. It is told of all the pods, so that it never takes itself for the only voter of three.
#
# A single pod has a Sentinel too, for the clients that still have the URL of three.
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/sentinels.sh"

QUESTIONS="+sentinel|get-master-addr-by-name +sentinel|master +sentinel|replicas +sentinel|sentinels +sentinel|ckquorum"
# A new Service or NetworkPolicy takes effect within this many seconds.
FIRST_POD_WAIT=30

# Sentinel gets addresses, not names. It would stand still while it looked a name up, and then refuse to fail
# over for 30 s: and a node that fails may well take a DNS server with it.
address_of() {
  until found=$(getent ahosts "$1"); do
    log "Waiting for DNS to know $1" >&2
    sleep 1
  done
  echo "${found%% *}"
}

first_address() { all_addresses | head -n 1; }

# Whether another pod's Redis uses TLS while this one does not, or the reverse.
has_unlike_peer() {
  if has_tls; then other_way=; else other_way="--tls --insecure"; fi
  for address in $(all_addresses); do
    [ "$address" = "$(own_address)" ] || answers "$address" "$REDIS_PORT" && continue
    # $other_way is split into words on purpose.
    timeout "$CLI_TIMEOUT" redis-cli $other_way -h "$address" -p "$REDIS_PORT" ping 2>&1 | is_reply && return
  done
  return 1
}

can_log_in_to() {
  set -- -h "$1" -p "$REDIS_PORT"
  if has_tls; then set -- --tls --cacert "$TLS/ca.crt" "$@"; fi
  with_password "$PASSWORD_FILE" timeout "$CLI_TIMEOUT" redis-cli -e "$@" ping >/dev/null 2>&1
}

# With no Sentinel to ask, the first pod is taken for the primary, since it may be serving as a single pod.
# To start before it can be reached would be to elect a second primary.
may_start_from_nothing() {
  [ "$(own_address)" = "$(first_address)" ] && return
  if answers "$(first_address)" "$REDIS_PORT"; then
    can_log_in_to "$(first_address)"
  else
    [ "$(date +%s)" -ge "$((began + FIRST_POD_WAIT))" ]
  fi
}

# Sets $epoch and $primary.
find_primary() {
  began=$(date +%s)
  if is_the_only_pod; then
    epoch=$began primary=$(own_address)
    return
  fi
  log "Looking for the other pods"
  until latest=$(named_primaries | head -n 1) && [ -n "$latest" ]; do
    if has_unlike_peer; then touch "$SWITCHING_TLS"; else rm -f "$SWITCHING_TLS"; fi
    if [ ! -e "$SWITCHING_TLS" ] && may_start_from_nothing; then
      latest="0 $(first_address)"
      break
    fi
    sleep 0.5
  done
  rm -f "$SWITCHING_TLS"
  epoch=${latest% *} primary=${latest#* }
}

print_config() {
  own=$(own_address)
  listen_on "$SENTINEL_PORT"
  # Elections are numbered from the time, so that they outrank all that a Sentinel out of reach may remember.
  echo "protected-mode no
client-query-buffer-limit 1mb
dir $STATE
user default on nopass -@all +ping +info $QUESTIONS
user admin on $(admin_password_rules) ~* &* +@all
sentinel sentinel-user admin
sentinel sentinel-pass $(quoted_password)
sentinel myid $(id_of "$own")
sentinel announce-ip $own
sentinel current-epoch $(date +%s)
sentinel monitor $SERVICE $primary $REDIS_PORT $MAJORITY
sentinel config-epoch $SERVICE $epoch
sentinel auth-pass $SERVICE $(quoted_password)
sentinel parallel-syncs $SERVICE 2"
  # Clients trust a primary for 2 s after it was last confirmed, so it must not be replaced any sooner.
  echo "sentinel down-after-milliseconds $SERVICE 2000"
  # An election that nobody wins is repeated after twice this.
  echo "sentinel failover-timeout $SERVICE 2000"
  for address in $(all_addresses); do
    [ "$address" = "$primary" ] || echo "sentinel known-replica $SERVICE $address $REDIS_PORT"
    [ "$address" = "$own" ] || echo "sentinel known-sentinel $SERVICE $address $SENTINEL_PORT $(id_of "$address")"
  done
}

touch "$SENTINEL_WAITS"
if [ ! -e "$SENTINEL_IS_SET_UP" ]; then
  wait_for_credentials
  address_of "$OWN_HOST" >"$OWN_ADDRESS_FILE"
  for host in $REDIS_HOSTS; do address_of "$host"; done >"$ADDRESSES_FILE"
  find_primary
  cat "$PASSWORD_FILE" >"$SENTINEL_PASSWORD_FILE"
  print_config >"$SENTINEL_CONFIG" && touch "$SENTINEL_IS_SET_UP"
fi
rm "$SENTINEL_WAITS"
exec redis-server "$SENTINEL_CONFIG" --sentinel "$@"
