# For `kubectl exec`: redis-cli as the administrator, with the current password, and TLS if Redis has it.
. "$(dirname "$0")/common.sh"

if has_tls; then set -- --tls --insecure "$@"; fi
with_password "$PASSWORD_FILE" redis-cli -h "$LOCALHOST" -p "$REDIS_PORT" "$@"
