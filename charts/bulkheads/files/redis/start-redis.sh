# Starts Redis. The arguments are passed on, and override the settings here.
#
# As one of three, Redis always starts as a replica, and only an election makes it the primary. So there is
# never a second primary beside an elected one, and a primary that restarts empty does not empty its replicas.
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/sentinels.sh"

CONFIG=$STATE/redis.conf

# A single pod has company while redis.replicas changes.
is_alone() { is_the_only_pod && ! knows_other_sentinels; }

# Sets $primary, if a majority of the Sentinels answer and the primary is another pod. If it is this one, they
# elect another once Redis has been silent for long enough.
find_another_primary() {
  named=$(named_primaries)
  [ -n "$named" ] && [ "$(echo "$named" | wc -l)" -ge "$MAJORITY" ] || return
  latest=$(echo "$named" | awk 'NR == 1 { print $2 }')
  [ "$latest" != "$(own_address)" ] && primary=$latest
}

touch "$REDIS_WAITS"
wait_for_credentials
primary=
is_alone || log "Waiting for the Sentinels to name another pod as the primary"
until is_alone || find_another_primary; do sleep 0.3; done
take_mounted_acl

maxmemory=$((MEMORY_LIMIT / 100 * MAX_MEMORY_PERCENT))
{
  listen_on "$REDIS_PORT"
  echo "aclfile $ACL_FILE"
  echo "masterauth $(quoted_password)"
  if [ -n "$primary" ]; then
    echo "replicaof $primary $REDIS_PORT"
    echo "replica-announce-ip $(own_address)"
  fi

  echo "maxmemory $maxmemory"
  echo "maxmemory-policy noeviction"
  # A huge argument or reply is in memory before maxmemory can refuse it. This disconnects its client.
  echo "maxmemory-clients $((maxmemory / 2))"
  echo "client-output-buffer-limit replica $((maxmemory / 2)) 0 0"
  # From then on Redis answers BUSY, and end-long-scripts.sh can act.
  echo "busy-reply-threshold 500"

  # There is no disk, to save the data on or to copy it through.
  echo "dir $STATE"
  echo 'save ""'
  echo "repl-diskless-load swapdb"
  echo "repl-diskless-sync-delay 0"
} >"$CONFIG"
rm "$REDIS_WAITS"
exec redis-server "$CONFIG" "$@"
