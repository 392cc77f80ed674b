#!/usr/bin/env bash
# Adds each secret that both compose stacks need to .env. Those that are there stay.
set -euo pipefail
file=${1:-.env}
umask 077
touch "$file"
for name in DELTASYNC_WEBHOOK_TOKEN DELTASYNC_TOKEN DELTASYNC_DEPOSIT_TOKEN \
    PRODUCER_ADMIN_TOKEN CONSUMER_ADMIN_TOKEN VIRTUOSO_PASSWORD; do
    if ! grep -q "^$name=" "$file"; then
        [ -z "$(tail -c 1 "$file")" ] || echo >> "$file"
        echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >> "$file"
    fi
done
echo "The tokens are in $file."
