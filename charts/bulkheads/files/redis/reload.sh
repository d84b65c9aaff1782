# Keeps the running servers in step with the mounted Secrets, since a restart would interrupt every client.
# A step that fails, as while its server is down, is tried again in the next round.
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/sentinels.sh"

# The password that was mounted when Redis was last told of it. Until it loads a new ACL, it may know no other.
REDIS_PASSWORD_FILE=$STATE/redis-password
MOST_ROUNDS_ALONE=3

differ() { [ "$(cksum <"$1")" != "$(cksum <"$2")" ]; }

reload_acl() {
  wait_for_credentials
  if take_mounted_acl; then must_load_acl=true; fi
  [ -n "${must_load_acl:-}" ] || return 0
  with_password "$REDIS_PASSWORD_FILE" cli -h "$LOCALHOST" -p "$REDIS_PORT" acl load >/dev/null ||
    redis acl load >/dev/null || return
  must_load_acl=
  log "Loaded the ACL file"
}

# The password with which Redis logs in to its primary.
update_what_redis_sends() {
  differ "$PASSWORD_FILE" "$REDIS_PASSWORD_FILE" || return 0
  redis -x config set masterauth <"$PASSWORD_FILE" >/dev/null &&
    cat "$PASSWORD_FILE" >"$REDIS_PASSWORD_FILE" &&
    log "Gave Redis the new password"
}

# The passwords with which the other Sentinels may log in to this one.
update_what_sentinel_accepts() {
  # The rules are split into words on purpose.
  own_sentinel acl setuser admin resetpass $(admin_password_rules) >/dev/null &&
    own_sentinel sentinel flushconfig >/dev/null
}

# The password with which Sentinel logs in to Redis and to the other Sentinels.
update_what_sentinel_sends() {
  differ "$PASSWORD_FILE" "$SENTINEL_PASSWORD_FILE" || return 0
  own_sentinel -x sentinel set "$SERVICE" auth-pass <"$PASSWORD_FILE" >/dev/null &&
    own_sentinel -x sentinel config set sentinel-pass <"$PASSWORD_FILE" >/dev/null &&
    cat "$PASSWORD_FILE" >"$SENTINEL_PASSWORD_FILE" &&
    log "Gave Sentinel the new password"
}

certificate_checksum() { cat "$TLS/tls.crt" "$TLS/tls.key" "$TLS/ca.crt" | cksum; }

reload_certificate() {
  current=$(certificate_checksum)
  [ "$current" != "$loaded_certificate" ] && redis_answers || return 0
  # This reads all three files, and keeps the old ones if the new ones are not valid.
  redis config set tls-cert-file "$TLS/tls.crt" >/dev/null || return
  # Sentinel reads them only as it starts. The kubelet starts it again.
  if sentinel_answers; then own_sentinel shutdown || return; fi
  loaded_certificate=$current
  log "Loaded the new certificate"
}

# A single pod meets others while redis.replicas changes. If they go and it stays, it must not wait for them.
forget_departed_pods() {
  knows_other_sentinels || return 0
  case $(own_sentinel sentinel ckquorum "$SERVICE" 2>&1) in
  NOQUORUM*) rounds_alone=$((${rounds_alone:-0} + 1)) ;;
  *) rounds_alone=0 ;;
  esac
  [ "$rounds_alone" -ge "$MOST_ROUNDS_ALONE" ] || return 0
  log "The other pods are gone: going on alone"
  rm -f "$SENTINEL_IS_SET_UP"
  own_sentinel shutdown
  redis replicaof no one >/dev/null
}

# After a stall or a step of its clock, Sentinel takes part in no failover for 30 s. It has heard from all the
# others well within 3. No line of its configuration sets this, so it is repeated for one that has restarted.
shorten_tilt() { own_sentinel sentinel debug tilt-period 3000 >/dev/null 2>&1; }

# Fails unless both servers have the mounted credentials. One that is down does not hold up the other.
apply_credentials() {
  redis_answers && reload_acl && update_what_redis_sends
  redis_status=$?
  sentinel_answers && update_what_sentinel_accepts && update_what_sentinel_sends || return
  # This drops the password that was needed for those two steps.
  update_what_sentinel_accepts && return "$redis_status"
}

wait_for_credentials
[ -e "$REDIS_PASSWORD_FILE" ] || cat "$PASSWORD_FILE" >"$REDIS_PASSWORD_FILE"
if has_tls; then loaded_certificate=$(certificate_checksum); fi

while true; do
  credentials=$(cksum "$MOUNTED_ACL_FILE" "$PASSWORD_FILE")
  if [ "$credentials" != "${applied:-}" ] && apply_credentials; then applied=$credentials; fi
  if has_tls; then reload_certificate; fi
  if is_the_only_pod; then forget_departed_pods; else shorten_tilt; fi
  sleep 2
done
