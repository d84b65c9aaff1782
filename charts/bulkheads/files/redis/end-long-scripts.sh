# Ends a Lua script that keeps Redis from serving anybody else. Those of the pools take milliseconds.
. "$(dirname "$0")/common.sh"

# Redis does not kill a script that has written. Stopping Redis is the only way, so it first gets this many
# checks, half a second apart, to end by itself.
MOST_CHECKS=8

# Returns at the first error, which is BUSY once a script has run for too long.
wait_for_trouble() (
  CLI_TIMEOUT=3600
  redis -r -1 -i 0.2 ping >/dev/null 2>&1
)

end_script() {
  for _ in $(seq "$MOST_CHECKS"); do
    case $(redis script kill 2>&1) in
    UNKILLABLE*) sleep 0.5 ;;
    OK) log "Killed a script that kept Redis busy" && return ;;
    *) return ;;
    esac
  done
  log "Stopping Redis, because a script that has written does not end"
  redis shutdown nosave now
}

while true; do
  wait_for_trouble
  end_script
  sleep 0.5
done
