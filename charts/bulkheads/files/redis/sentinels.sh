# Talking to the Sentinels. It needs common.sh.

# start-sentinel.sh writes these files. An address is the cluster IP of a pod's own Service.
OWN_ADDRESS_FILE=$STATE/own-address
ADDRESSES_FILE=$STATE/addresses
SENTINEL_PASSWORD_FILE=$STATE/sentinel-password
SENTINEL_CONFIG=$STATE/sentinel.conf
# While this exists, a Sentinel that restarts goes on with its configuration, which holds its votes too.
SENTINEL_IS_SET_UP=$STATE/sentinel-is-set-up

if is_the_only_pod; then MAJORITY=1; else MAJORITY=2; fi

own_address() { cat "$OWN_ADDRESS_FILE"; }

all_addresses() { cat "$ADDRESSES_FILE" 2>/dev/null; }

# A pod's Sentinel has the same id in each life, so that the others never count one that is gone as a voter.
id_of() { echo "$1" | sha1sum | cut -c 1-40; }

knows_other_sentinels() { grep -qs '^sentinel known-sentinel' "$SENTINEL_CONFIG"; }

# Sends a command to this pod's Sentinel, as its administrator.
own_sentinel() {
  with_password "$SENTINEL_PASSWORD_FILE" cli -h "$LOCALHOST" -p "$SENTINEL_PORT" --user admin "$@"
}

# Asks the Sentinel at the address $1 the question $2 about the service.
ask_sentinel() { cli -h "$1" -p "$SENTINEL_PORT" sentinel "$2" "$SERVICE" 2>/dev/null; }

# Prints the field $1 of a reply that has names and values on alternate lines.
field() { awk -v name="$1" 'previous == name { print } { previous = $0 }'; }

# Prints "EPOCH ADDRESS" for each Sentinel that answers: the primary that it names. The latest failover is first.
named_primaries() {
  for sentinel in $(all_addresses); do
    # In this order, a failover between the questions cannot give the old address the new epoch.
    details=$(ask_sentinel "$sentinel" master) &&
      primary=$(ask_sentinel "$sentinel" get-master-addr-by-name) &&
      echo "$(echo "$details" | field config-epoch) $(echo "$primary" | head -n 1)"
  done | sort -rn
}

# Prints the ACL rules for the passwords that Sentinel's administrator accepts. They are those of Redis's user
# `default`, and the one that the caretaker has for it.
admin_password_rules() {
  {
    sha256sum <"$PASSWORD_FILE"
    sha256sum <"$SENTINEL_PASSWORD_FILE"
    grep '^user default ' "$MOUNTED_ACL_FILE"
  } | grep -Eo '(^|#)[0-9a-f]{64}' | sed 's/^#*/#/' | sort -u | tr '\n' ' '
}
