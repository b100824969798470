# An airline's customer service agent. The tools are those of the airline domain of tau-bench and tau2-bench
# (Sierra Research, MIT licence), and several rules follow its terms of sale; the wording and tests are our own.
version: 1

vars:
  max_passengers: 5
  most_payments: {certificate: 1, credit_card: 1, gift_card: 3}
  unattended_booking: 2000
  unattended_certificate: 100

let:
  reservation: memory.reservations.filter(r, r.id == args.reservation_id)
  total: sum(args.payment_methods.map(p, p.amount))

actions:
  "get_*": {}
  list_all_airports: {}
  calculate: {args: {expression: string}}
  think: {args: {thought: string}}
  transfer_to_human_agents: {args: {summary: string}}
  get_reservation_details:
    args: {reservation_id: &reservation {type: string, pattern: "^[A-Z0-9]{6}$"}}
    remember_result:
      reservations: "{'id': args.reservation_id, 'cabin': result.cabin}"
  "search_*_flight":
    args:
      origin: &airport {type: string, pattern: "^[A-Z]{3}$"}
      destination: *airport
      date: &day {type: string, format: date}
  book_reservation:
    args:
      user_id: string
      origin: *airport
      destination: *airport
      flight_type: {enum: [one_way, round_trip]}
      cabin: &cabin {enum: [basic_economy, economy, business]}
      flights: &flights
        type: array
        minItems: 1
        items: {type: object, properties: {flight_number: string, date: *day}, required: [flight_number, date]}
      passengers: &passengers {type: array, minItems: 1, items: object}
      payment_methods:
        type: array
        items:
          type: object
          properties: {payment_id: string, amount: {type: number, minimum: 0}}
          required: [payment_id, amount]
      total_baggages: &count {type: integer, minimum: 0}
      nonfree_baggages: *count
      insurance: {enum: [yes, no]}
  update_reservation_flights:
    args: {reservation_id: *reservation, cabin: *cabin, flights: *flights, payment_id: string}
  update_reservation_baggages:
    args: {reservation_id: *reservation, total_baggages: *count, nonfree_baggages: *count, payment_id: string}
  update_reservation_passengers:
    args: {reservation_id: *reservation, passengers: *passengers}
  cancel_reservation:
    args: {reservation_id: *reservation}
  send_certificate:
    args: {user_id: string, amount: {type: number, exclusiveMinimum: 0}}

rules:
  - id: look-first
    action: [cancel_reservation, "update_reservation_*"]
    # A new run starts with no reservations, so naming one gains a worker nothing.
    when: size(let.reservation) == 0  # check: ignore escapable-limit
    then: revise
    reason: Look up reservation ${args.reservation_id} before changing it.

  - id: basic-economy-is-fixed
    action: update_reservation_flights
    when: args.cabin == 'basic_economy' && let.reservation.exists(r, r.cabin == 'basic_economy')
    then: block
    reason: Basic economy flights cannot be changed without an upgrade.

  - id: party-size
    action: [book_reservation, update_reservation_passengers]
    when: size(args.passengers) > vars.max_passengers
    then: revise
    reason: A reservation holds at most ${vars.max_passengers} passengers.

  - id: payment-mix
    action: book_reservation
    when: >-
      vars.most_payments.exists(kind,
        size(args.payment_methods.filter(p, p.payment_id.startsWith(kind))) > vars.most_payments[kind])
    then: revise
    reason: Use at most one certificate, one credit card and three gift cards.

  - id: no-certificate-for-changes
    action: [update_reservation_flights, update_reservation_baggages]
    when: args.payment_id.startsWith('certificate')
    then: revise
    reason: Pay for a change with a credit card or a gift card.

  - id: flown-already
    action: book_reservation
    when: args.flights.exists(f, local_time(f.date, 'America/New_York') < now - duration('24h'))
    then: revise
    reason: One of these flights has already left.

  - id: costly-booking
    action: book_reservation
    when: let.total > vars.unattended_booking
    then: escalate
    reason: This booking costs ${let.total}.

budgets:
  - id: goodwill
    action: send_certificate
    cost: args.amount
    per: [args.user_id]
    limit: vars.unattended_certificate
    window: 30d
    then: escalate

  - id: cancellations-an-hour
    action: cancel_reservation
    per: [agent]
    limit: 20
    window: 1h
    then: escalate

stop:
  max_steps: 60
  max_repeats: 3
  max_refusals: 5
  exempt: [transfer_to_human_agents]
