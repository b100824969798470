# An airline's customer service agent. The tools and the terms of sale are those of the airline domain of tau-bench and
# tau2-bench (Sierra Research, MIT licence); the wording and tests are our own. Executors report results as values.
#
# The processor looks up the booking and the customer itself, so a change is judged by how they stand at that moment.
# Left to the agent is what only the conversation shows: that the customer agreed, and why an insured trip is cancelled.
version: 1

vars:
  zone: "-05:00"                # the reservation system's times are EST
  max_passengers: 5
  most_payments: {certificate: 1, credit_card: 1, gift_card: 3}
  free_bags:                    # for each passenger
    regular: {basic_economy: 0, economy: 1, business: 2}
    silver: {basic_economy: 1, economy: 2, business: 3}
    gold: {basic_economy: 2, economy: 3, business: 3}   # tau2-bench gives 4 in business
  unattended_booking: 2000

let:
  yesterday: now - duration('24h')
  booked: facts.booking.flights.map(f, f.flight_number + ' ' + f.date)
  wanted: args.flights.map(f, f.flight_number + ' ' + f.date)
  # Each wanted flight's route, as a list that is empty if neither the booking nor a search has shown it.
  legs: >-
    args.flights.map(f,
      (facts.booking.flights + memory.routes).filter(r, r.flight_number == f.flight_number && has(r.origin)))
  last_stop: "facts.booking.flight_type == 'round_trip' ? facts.booking.origin : facts.booking.destination"
  paid_bags_at_booking: >-
    max([0, args.total_baggages - vars.free_bags[facts.customer.membership][args.cabin] * size(args.passengers)])
  paid_bags: >-
    max([0, args.total_baggages
      - vars.free_bags[facts.customer.membership][facts.booking.cabin] * size(facts.booking.passengers)])
  total: sum(args.payment_methods.map(p, p.amount))
  trips: memory.trips.filter(t, t.customer == args.user_id)

actions:
  list_all_airports: {read_only: true}
  calculate: {read_only: true, args: {expression: string}}
  think: {read_only: true, args: {thought: string}}
  transfer_to_human_agents: {args: {summary: string}}
  get_user_details: {read_only: true, args: {user_id: string}}
  get_reservation_details:
    read_only: true
    args: {reservation_id: string}
    # A certificate names no booking, so it is held to those that the agent has looked at.
    remember_result:
      trips: >-
        {'customer': result.user_id, 'passengers': size(result.passengers),
         'is_covered': result.insurance == 'yes' || result.cabin == 'business'}
  # A route never changes and a cancelled flight stays cancelled, so memory is as good as a fact for these.
  get_flight_status:
    read_only: true
    args: {flight_number: string, date: &day {type: string, format: date}}
    remember_result: {cancelled: "result == 'cancelled' ? args.flight_number + ' ' + args.date : null"}
  search_direct_flight:
    read_only: true
    args: &search {origin: &airport {type: string, pattern: "^[A-Z]{3}$"}, destination: *airport, date: *day}
    remember_result:
      routes: "result.map(f, {'flight_number': f.flight_number, 'origin': f.origin, 'destination': f.destination})"
  search_onestop_flight:
    read_only: true
    args: *search
    remember_result:
      routes: >-
        (result.map(pair, pair[0]) + result.map(pair, pair[1]))
        .map(f, {'flight_number': f.flight_number, 'origin': f.origin, 'destination': f.destination})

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
    facts: &customer
      customer: {action: get_user_details, args: {user_id: args.user_id}}
  cancel_reservation:
    args: {reservation_id: string}
    facts: &booking
      booking: {action: get_reservation_details, args: {reservation_id: args.reservation_id}}
  update_reservation_passengers:
    args: {reservation_id: string, passengers: *passengers}
    facts: *booking
  update_reservation_flights:
    args: {reservation_id: string, cabin: *cabin, flights: *flights, payment_id: string}
    facts: &booking-and-customer
      booking: {action: get_reservation_details, args: {reservation_id: args.reservation_id}}
      customer: {action: get_user_details, args: {user_id: facts.booking.user_id}}
  update_reservation_baggages:
    args: {reservation_id: string, total_baggages: *count, nonfree_baggages: *count, payment_id: string}
    facts: *booking-and-customer
  send_certificate:
    args: {user_id: string, amount: {type: number, exclusiveMinimum: 0}}
    facts: *customer

memory:
  cancelled: {per: [], ttl: 24h}
  routes: {per: [], ttl: 24h}
  trips: {per: [], ttl: 1h}

capacity: {memory_values: 20_000}   # a timetable's routes

rules:
  # Booking
  - id: party-size
    action: book_reservation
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

  - id: own-payment-methods
    action: book_reservation
    unless: args.payment_methods.all(p, p.payment_id in facts.customer.payment_methods)
    then: revise
    reason: Use only payment methods that are in the customer's profile.

  - id: bags-at-booking
    action: book_reservation
    when: args.nonfree_baggages < let.paid_bags_at_booking
    then: revise
    reason: ${let.paid_bags_at_booking} of these bags must be paid for.

  - id: flight-has-left
    action: book_reservation
    when: args.flights.exists(f, local_time(f.date, vars.zone) < let.yesterday)
    then: revise
    reason: One of these flights has already left.

  - id: costly-booking
    action: book_reservation
    when: let.total > vars.unattended_booking
    then: escalate
    reason: This booking costs ${let.total}.

  # Changing
  - id: cancelled-already
    action: [cancel_reservation, "update_reservation_*"]
    when: has(facts.booking.status) && facts.booking.status == 'cancelled'
    then: block
    reason: This reservation has been cancelled.

  - id: basic-economy-is-fixed
    action: update_reservation_flights
    when: facts.booking.cabin == 'basic_economy' && let.wanted != let.booked
    then: block
    reason: A basic economy reservation can change its cabin, but not its flights.

  - id: same-trip
    action: update_reservation_flights
    when: let.wanted != let.booked
    unless: >-
      let.legs[0].all(r, r.origin == facts.booking.origin)
      && let.legs[size(let.legs) - 1].all(r, r.destination == let.last_stop)
      && let.legs.exists(leg, leg.all(r, r.destination == facts.booking.destination))
    then: block
    reason: A change must keep the origin, the destination and the type of trip.

  - id: card-for-changes
    action: [update_reservation_flights, update_reservation_baggages]
    unless: args.payment_id in facts.customer.payment_methods && !args.payment_id.startsWith('certificate')
    then: revise
    reason: Pay for a change with a credit card or a gift card from the customer's profile.

  - id: bags-stay
    action: update_reservation_baggages
    when: args.total_baggages < facts.booking.total_baggages
    then: block
    reason: Bags can be added, but not removed.

  - id: added-bags
    action: update_reservation_baggages
    when: args.nonfree_baggages < let.paid_bags
    then: revise
    reason: ${let.paid_bags} of these bags must be paid for.

  - id: same-party-size
    action: update_reservation_passengers
    when: size(args.passengers) != size(facts.booking.passengers)
    then: block
    reason: The number of passengers cannot change.

  # Cancelling
  - id: partly-flown
    action: cancel_reservation
    when: >-
      facts.booking.flights.exists(f,
        local_time(f.date, vars.zone) < let.yesterday && !(f.flight_number + ' ' + f.date in memory.cancelled))
    then: block
    reason: Part of this trip has been flown. Transfer the customer to a person.

  - id: flies-today
    action: cancel_reservation
    when: >-
      facts.booking.flights.exists(f,
        local_time(f.date, vars.zone) <= now && !(f.flight_number + ' ' + f.date in memory.cancelled))
    then: escalate
    reason: A flight of this trip may have left already.

  - id: not-refundable
    action: cancel_reservation
    unless: >-
      local_time(facts.booking.created_at, vars.zone) >= let.yesterday
      || facts.booking.cabin == 'business'
      || facts.booking.insurance == 'yes'
      || let.booked.exists(flight, flight in memory.cancelled)
    then: block
    reason: >-
      After 24 hours, an economy trip with no insurance can be cancelled only if get_flight_status shows that the
      airline has cancelled one of its flights.

  # Compensating
  - id: no-compensation
    action: send_certificate
    when: facts.customer.membership == 'regular' && !let.trips.exists(t, t.is_covered)
    then: block
    reason: A regular member is compensated only for an insured or business trip. Look that reservation up first.

  - id: certificate-amount
    action: send_certificate
    unless: ([1] + let.trips.map(t, t.passengers)).exists(n, args.amount in [50 * n, 100 * n])
    then: revise
    reason: Give 100 for each passenger of a cancelled flight, or 50 for a delayed one. Look the reservation up first.

budgets:
  - {id: goodwill, action: send_certificate, cost: args.amount, per: [args.user_id], limit: 500, window: 30d, then: escalate}
  - {id: cancellations-an-hour, action: cancel_reservation, limit: 20, window: 1h, then: escalate}

stop:
  max_steps: 60
  max_repeats: 3
  exempt: [transfer_to_human_agents]
