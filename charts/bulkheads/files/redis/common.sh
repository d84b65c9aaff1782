# What the scripts of a Redis pod share. They are POSIX sh, since Redis's image has no other language.

MOUNTED_ACL_FILE=/etc/bulkheads/users.acl
PASSWORD_FILE=/etc/bulkheads/password
TLS=/etc/bulkheads-tls
# All containers of a pod share this folder, and it outlasts their restarts. An emptyDir would do the same, but
# `kubectl drain` refuses to evict a pod that has one.
STATE=/dev/shm
# Redis's own copy, in which the operator has it save each change.
ACL_FILE=$STATE/users.acl
# Each exists while that container waits on purpose, so that the probes do not take it for broken.
REDIS_WAITS=$STATE/redis-waits
SENTINEL_WAITS=$STATE/sentinel-waits
# Exists while the pod waits for the others to be replaced, because TLS is being turned on or off.
SWITCHING_TLS=$STATE/switching-tls

BIND='* -::*'
LOCALHOST=127.0.0.1
REDIS_PORT=6379
SENTINEL_PORT=26379
SERVICE=bulkheads

# Otherwise process 1 of a container ignores the signal.
trap exit TERM
# It is there for `kubectl exec`, and does not follow a change of password.
unset REDISCLI_AUTH

log() { echo "$(date -u +%FT%TZ) $*"; }

has_tls() { [ -d "$TLS" ]; }

# REDIS_HOSTS names the Service of each pod, and OWN_HOST that of this one.
is_the_only_pod() { [ "$REDIS_HOSTS" = "$OWN_HOST" ]; }

# The operator's ACL has a user whose name says how recent it is. Prints 0 for a file that has none.
revision_of() { { echo 0 && sed -n 's/^user revision-\([0-9]*\) .*/\1/p' "$1" 2>/dev/null; } | sort -n | tail -n 1; }

# Makes the mounted ACL Redis's own, and fails unless it is news. The operator changes Redis's users directly,
# and the mount, which lags, must not undo that.
take_mounted_acl() {
  mounted=$(mktemp "$ACL_FILE.XXXXXX") && cat "$MOUNTED_ACL_FILE" >"$mounted" || return
  checksum=$(cksum <"$mounted") revision=$(revision_of "$mounted")
  if [ "$revision" -gt "$(revision_of "$ACL_FILE")" ] ||
    { [ "$revision" = 0 ] && [ "$checksum" != "$(cat "$ACL_FILE.taken" 2>/dev/null)" ]; }; then
    mv "$mounted" "$ACL_FILE" && echo "$checksum" >"$ACL_FILE.taken"
  else
    rm "$mounted" && false
  fi
}

# Redis would let everybody in if its ACL file did not mention the user `default`.
wait_for_credentials() {
  until [ -s "$PASSWORD_FILE" ] && grep -q '^user default ' "$MOUNTED_ACL_FILE"; do
    log "Waiting for the Secret to hold a password and the user default"
    sleep 1
  done
}

# Prints the password as one word of a configuration file, whatever characters it has.
quoted_password() { printf '"%s"' "$(od -An -v -tx1 "$PASSWORD_FILE" | tr -d '\n' | sed 's/ /\\x/g')"; }

# Prints the settings for listening on port $1.
listen_on() {
  echo "bind $BIND"
  if has_tls; then
    echo "port 0
tls-port $1
tls-cert-file $TLS/tls.crt
tls-key-file $TLS/tls.key
tls-ca-cert-file $TLS/ca.crt
tls-auth-clients no
tls-replication yes"
  else
    echo "port $1"
  fi
}

# Runs redis-cli, and fails on an error or after $CLI_TIMEOUT seconds. No password leaves the pod this way, so
# the certificate is not checked: while it is being replaced, it may not match the mounted authority.
CLI_TIMEOUT=2
cli() {
  if has_tls; then set -- --tls --insecure "$@"; fi
  timeout "$CLI_TIMEOUT" redis-cli -e "$@"
}

# Runs a command with the password in the file $1. The dot keeps a final newline, which belongs to the password.
with_password() (
  password=$(cat "$1" && echo .) || exit
  shift
  export REDISCLI_AUTH="${password%.}"
  "$@"
)

# Sends a command to this pod's Redis.
redis() { with_password "$PASSWORD_FILE" cli -h "$LOCALHOST" -p "$REDIS_PORT" "$@"; }

# Whether the input is a server's reply to PING. A refusal counts, so that asking needs no password.
is_reply() { grep -Eq 'PONG|NOAUTH|BUSY|LOADING'; }

# Whether a server answers at the address $1 and the port $2.
answers() { cli -h "$1" -p "$2" ping 2>&1 | is_reply; }

redis_answers() { answers "$LOCALHOST" "$REDIS_PORT"; }

sentinel_answers() { answers "$LOCALHOST" "$SENTINEL_PORT"; }

# Whether a line of INFO's section on replication matches the pattern $1.
replication_has() { redis info replication | grep -Eq "^($1)"; }
