# shellcheck shell=bash
# Source this in the checkout. dc-p and dc-c run compose for the producer's and the consumer's stack;
# dc-pl and dc-cl follow their logs.
DELTASYNC_CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]:-$0}")" && pwd)

dc-p() { docker compose --file "$DELTASYNC_CHECKOUT/docker-compose.producer.yml" "$@"; }
dc-c() { docker compose --file "$DELTASYNC_CHECKOUT/docker-compose.consumer.yml" "$@"; }
dc-pl() { dc-p logs --follow --tail 100 "$@"; }
dc-cl() { dc-c logs --follow --tail 100 "$@"; }
