#!/bin/sh
# A worker for the queue "mail" of the topic "jobs". It needs curl and jq.
# Start as many as you like. On SIGTERM a worker finishes its job, and then exits. Ctrl-C also
# interrupts the job, which is then retried. If a worker is killed, its record is delivered again.
queue=${MILLRACE_URL:-http://localhost:8470}/v1/topics/jobs/queues/mail
lease_seconds=30
stopping=false

# handle does one job. Its argument is the record's value, as JSON.
handle() {
	to=$(printf '%s' "$1" | jq -er .to) || { echo "the job has no recipient" >&2; return 1; }
	printf 'sending mail to %s\n' "$to"
}

pick() { printf '%s' "$reply" | jq "$@"; }

# call posts a JSON body to one of the queue's routes, and sets $reply. It retries
# until it has the whole of an answer that another try would not change.
call() {
	until reply=$(printf '%s' "$2" | curl -sS --max-time 60 -w '\n%{http_code}' "$queue/$1" -d @-) &&
		status=${reply##*[!0-9]} && reply=${reply%"$status"} &&
		[ "$status" -lt 500 ] && [ "$status" != 429 ] && pick empty; do
		if $stopping; then exit 1; fi
		sleep 1
	done
}

# keep_lease extends the lease of $receipts until it is killed or the worker is gone.
keep_lease() {
	trap 'kill $! 2>/dev/null; exit' TERM
	while sleep $((lease_seconds / 3)) & wait $! && kill -0 $$ 2>/dev/null; do
		call extend "{\"receipts\":$receipts,\"lease\":\"${lease_seconds}s\"}"
	done
}

trap 'stopping=true' INT TERM
until $stopping; do
	# The wait is short because it delays a stop.
	call receive "{\"wait\":\"2s\",\"lease\":\"${lease_seconds}s\"}"
	if [ "$status" != 200 ]; then
		pick -r .error.message >&2
		exit 1
	fi
	receipts=$(pick -c '[.records[].receipt]') || exit 1
	[ "$receipts" = "[]" ] && continue

	keep_lease &
	# The job's output goes to the worker's output, and its errors into $error.
	if { error=$(handle "$(pick -c '.records[0].value')" 2>&1 >&3); } 3>&1; then
		call ack "{\"receipts\":$receipts}"
	else
		call retry "$(jq -n --argjson receipts "$receipts" --arg error "$error" '{$receipts, $error}')"
	fi
	kill $!
	pick -r .error.message >&2 # The reply is empty unless the outcome was refused.
done
