#!/bin/sh
# A worker for the queue "mail" of the topic "jobs". It needs curl and jq.
# Start as many as you like. If one is killed, its record is delivered again.
queue=${MILLRACE_URL:-http://localhost:8470}/v1/topics/jobs/queues/mail

# handle does one job. Its argument is the record's value, as JSON.
handle() {
	to=$(printf '%s' "$1" | jq -er .to) || { echo "the job has no recipient" >&2; return 1; }
	printf 'sending mail to %s\n' "$to"
}

# call posts a JSON body to one of the queue's routes, and prints the reply. It
# retries until a broker gives an answer that another try would not change.
call() {
	until reply=$(printf '%s' "$2" | curl -sS --max-time 60 -w '\n%{http_code}' "$queue/$1" -d @-) &&
		status=${reply##*[!0-9]} && [ "$status" -lt 500 ] && [ "$status" != 429 ]; do
		sleep 1
	done
	printf '%s' "${reply%"$status"}"
}

while :; do
	reply=$(call receive '{"wait":"30s"}')
	pick() { printf '%s' "$reply" | jq "$@"; }
	if pick -e .error >/dev/null; then
		pick -r .error.message >&2
		exit 1
	fi
	receipts=$(pick -c '[.records[].receipt]') || exit 1
	[ "$receipts" = "[]" ] && continue

	# The job's output goes to the worker's output, and its errors into $error.
	if { error=$(handle "$(pick -c '.records[0].value')" 2>&1 >&3); } 3>&1; then
		reply=$(call ack "{\"receipts\":$receipts}")
	else
		reply=$(call retry "$(jq -n --argjson receipts "$receipts" --arg error "$error" '{$receipts, $error}')")
	fi
	pick -r .error.message >&2 # The reply is empty unless the outcome was refused.
done
