# Runs before Redis is stopped. A primary has Sentinel promote a replica, and serves until that is done.
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/sentinels.sh"

deadline=$(($(date +%s) + 10))

pause_or_give_up() {
  [ "$(date +%s)" -lt "$deadline" ] || exit 1
  sleep 0.1
}

named_primary() { own_sentinel sentinel get-master-addr-by-name "$SERVICE" | head -n 1; }

replication_has role:master || exit 0

while primary=$(named_primary) && [ "$primary" = "$(own_address)" ]; do
  # A single pod has nobody to hand over to. Nor has one of three that all stop together.
  replication_has 'slave[0-9]+:.*state=online' || exit 0
  # This is refused while a failover is under way, and while no replica is fit.
  own_sentinel sentinel failover "$SERVICE" >/dev/null 2>&1
  pause_or_give_up
done
[ -n "$primary" ] || exit 1

# Clients ask the Sentinels twice a second, so they have moved after this, without ever being refused.
sleep 0.6
# Those that have no Sentinel URL move once it stops taking writes. A single pod has announced no address yet.
redis config set replica-announce-ip "$(own_address)"
redis replicaof "$primary" "$REDIS_PORT"

# This pod's Sentinel stops after Redis, and has yet to move the other replica.
while own_sentinel sentinel master "$SERVICE" | field flags | grep -q failover_in_progress; do
  pause_or_give_up
done
