# The kubelet's probes. The argument names the check.
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/sentinels.sh"

# Prints the flags that the Sentinel at the address $1 has for this pod's Redis and Sentinel.
own_flags_at() {
  ask_sentinel "$1" master >/dev/null || return
  for question in master replicas sentinels; do ask_sentinel "$1" "$question"; done |
    awk -v own="$(own_address)" '
      previous == "ip" { address = $0 }
      previous == "flags" && address == own { print }
      { previous = $0 }'
}

# Whether this pod could vote and be elected. Until then, a rollout or a drain must not take the next one.
has_joined() {
  witnesses=0
  for sentinel in $(all_addresses); do
    flags=$(own_flags_at "$sentinel") || continue
    case $flags in *s_down* | *disconnected*) return 1 ;; esac
    # A Sentinel that was alone learns of new pods within 10 s. None lists itself.
    [ "$sentinel" = "$(own_address)" ] || [ "$(echo "$flags" | wc -l)" -ge 2 ] || return
    witnesses=$((witnesses + 1))
  done
  [ "$witnesses" -ge "$MAJORITY" ]
}

# A rollout replaces the next pod only when this one is ready, and a pod that is switching waits for just that.
case $1 in
redis-lives) [ -e "$REDIS_WAITS" ] || redis_answers ;;
redis-has-the-data) [ -e "$SWITCHING_TLS" ] || replication_has 'role:master|master_link_status:up' ;;
sentinel-lives) [ -e "$SENTINEL_WAITS" ] || sentinel_answers ;;
pod-has-joined) [ -e "$SWITCHING_TLS" ] || { sentinel_answers && has_joined; } ;;
*) exit 2 ;;
esac
