#!/bin/sh
# Stands in for an agent: it handles one ticket with nothing but curl, and has no key and no Kafka password.
set -eu

# ask OPERATION JSON: prints the processor's reply. Anything undetermined is asked again, never taken for an answer.
ask() {
  while true; do
    answer=$(curl --silent --noproxy '*' --write-out '%{http_code}' --json "$2" "$SIDECAR/v1/$1") || answer=000
    case $answer in
      *200) printf '%s\n' "${answer%200}"; return ;;
      *'"forgotten":true'*503) echo "Only the audit log can say what happened: $answer" >&2; return 1 ;;
      *503 | *429 | 000) sleep 1 ;;
      *) echo "The request was refused: $answer" >&2; return 1 ;;
    esac
  done
}

# A real agent stores the id and the time with its task, so that it can resume after a restart.
now=$(date -u +%Y-%m-%dT%H:%M:%SZ)
ticket="$POD_NAME-$now"
about() { printf '"id": "%s-%s", "run": "%s", "created_at": "%s"' "$ticket" "$1" "$ticket" "$now"; }

echo "A small refund runs at once:"
ask call "{$(about small)"', "action": "refund", "args": {"customer": "c-9", "amount": 19.99}}'

echo "A large one goes to a person:"
ask propose "{$(about large)"', "intent": "Refund a damaged order", "actions": [
  {"name": "refund", "args": {"customer": "c-9", "amount": 5000}},
  {"name": "send_email", "args": {"to": ["ana@example.com"], "body": "Your refund is on its way."}}]}'

echo "Once it has been reviewed:"
ask wait "{\"id\": \"$ticket-large\", \"created_at\": \"$now\"}"

echo "The ticket is closed."
trap 'exit 0' TERM
while true; do sleep 1; done
