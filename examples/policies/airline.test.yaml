defaults:
  facts:
    customer: &customer {membership: regular, payment_methods: {credit_card_1: {}, certificate_1: {}, certificate_2: {}}}
    booking: &booking
      user_id: u-1
      origin: AMS
      destination: LIS
      flight_type: one_way
      cabin: economy
      flights: [{flight_number: ZZ100, date: 2027-02-01, origin: AMS, destination: LIS}]
      passengers: [&ana {first_name: Ana}, *ana]
      created_at: 2027-01-01T09:00:00
      total_baggages: 1
      insurance: no

cases:
  - name: An ordinary booking is approved
    propose: book_reservation
    args: &new
      user_id: u-1
      origin: AMS
      destination: LIS
      flight_type: one_way
      cabin: economy
      flights: &same [{flight_number: ZZ100, date: 2027-02-01}]
      passengers: [*ana]
      payment_methods: [{payment_id: credit_card_1, amount: 180}]
      total_baggages: 1
      nonfree_baggages: 0
      insurance: no
    expect: approve

  - name: A booking against the terms comes back
    steps:
      - {propose: book_reservation, args: {<<: *new, passengers: [*ana, *ana, *ana, *ana, *ana, *ana]}, expect: {rule: party-size}}
      - {propose: book_reservation, args: {<<: *new, total_baggages: 2}, expect: {rule: bags-at-booking}}
      - propose: book_reservation
        args: {<<: *new, payment_methods: [{payment_id: certificate_1, amount: 90}, {payment_id: certificate_2, amount: 90}]}
        expect: {rule: payment-mix}
      - propose: book_reservation
        args: {<<: *new, payment_methods: [{payment_id: credit_card_9, amount: 2001}]}
        expect: {verdict: revise, rule: [own-payment-methods, costly-booking]}
      - propose: book_reservation
        args: {<<: *new, flights: [{flight_number: ZZ100, date: 2027-01-04}]}
        expect: {rule: flight-has-left}

  - name: A new, business or insured trip can be cancelled
    steps:
      - {propose: cancel_reservation, args: &it {reservation_id: AAA111}, facts: {booking: {<<: *booking, cabin: business}}}
      - {propose: cancel_reservation, args: *it, facts: {booking: {<<: *booking, insurance: yes}}}
      - propose: cancel_reservation
        args: *it
        facts: {booking: {<<: *booking, created_at: 2027-01-04T05:00:00}}
        expect: approve

  - name: Any other can be only once the airline has cancelled its flight
    steps:
      - {propose: cancel_reservation, args: *it, expect: {verdict: block, rule: not-refundable}}
      - {propose: get_flight_status, args: {flight_number: ZZ100, date: 2027-02-01}}
      - {outcome: succeeded, result: cancelled}
      - {propose: cancel_reservation, args: *it, expect: approve}

  - name: What counts is the booking now, not what the agent was told
    steps:
      - {propose: get_reservation_details, args: *it}
      - {outcome: succeeded, result: {<<: *booking, cabin: business}}
      - {propose: cancel_reservation, args: *it, expect: {verdict: block, rule: not-refundable}}
      - {propose: cancel_reservation, args: *it, facts: {booking: {<<: *booking, status: cancelled}}, expect: {rule: cancelled-already}}

  - name: A trip that has begun is for a person
    facts: {booking: {<<: *booking, cabin: business}}
    start: 2027-02-01T15:00:00Z
    steps:
      - {propose: cancel_reservation, args: *it, expect: {verdict: escalate, rule: flies-today}}
      - wait: 24h
      - {propose: cancel_reservation, args: *it, expect: {verdict: block, rule: partly-flown}}

  - name: Basic economy can change its cabin, but not its flights
    facts: {booking: {<<: *booking, cabin: basic_economy}}
    steps:
      - propose: update_reservation_flights
        args: &change {reservation_id: AAA111, cabin: economy, flights: *same, payment_id: credit_card_1}
      - propose: update_reservation_flights
        args: &later {<<: *change, flights: [{flight_number: ZZ100, date: 2027-02-02}]}
        expect: {verdict: block, rule: basic-economy-is-fixed}

  - name: Economy can fly another day, but not elsewhere or on a certificate
    steps:
      - {propose: update_reservation_flights, args: *later}
      - {propose: update_reservation_flights, args: {<<: *later, payment_id: certificate_1}, expect: {rule: card-for-changes}}
      - {propose: search_direct_flight, args: {origin: AMS, destination: OPO, date: 2027-02-01}}
      - {outcome: succeeded, result: [{flight_number: ZZ200, origin: AMS, destination: OPO}]}
      - propose: update_reservation_flights
        args: {<<: *change, flights: [{flight_number: ZZ200, date: 2027-02-01}]}
        expect: {verdict: block, rule: same-trip}

  - name: Bags are added at their price, and never removed
    steps:
      - propose: update_reservation_baggages
        args: &bags {reservation_id: AAA111, total_baggages: 3, nonfree_baggages: 0, payment_id: credit_card_1}
        expect: {verdict: revise, rule: added-bags, reason: 1 of these}
      - {propose: update_reservation_baggages, args: *bags, facts: {customer: {<<: *customer, membership: silver}}}
      - {propose: update_reservation_baggages, args: {<<: *bags, total_baggages: 0}, expect: {verdict: block, rule: bags-stay}}

  - name: Passengers can change, but not their number
    steps:
      - {propose: update_reservation_passengers, args: {<<: *it, passengers: [*ana, {first_name: Bo}]}}
      - {propose: update_reservation_passengers, args: {<<: *it, passengers: [*ana]}, expect: {rule: same-party-size}}

  - name: A regular member is compensated for an insured trip, by its passengers
    steps:
      - {propose: send_certificate, args: {user_id: u-1, amount: 100}, expect: {verdict: block, rule: no-compensation}}
      - {propose: get_reservation_details, args: *it}
      - {outcome: succeeded, result: {<<: *booking, insurance: yes}}
      - {propose: send_certificate, args: {user_id: u-1, amount: 300}, expect: {rule: certificate-amount}}
      - {propose: send_certificate, args: {user_id: u-1, amount: 200}, repeat: 2}
      - {propose: send_certificate, args: {user_id: u-1, amount: 200}, expect: {verdict: escalate, rule: goodwill}}

  - name: An operator sends every cancellation to a person for a day
    facts: {booking: {<<: *booking, cabin: business}}
    steps:
      - adjust: {budget: cancellations-an-hour, amount: -20, for: 1d}
      - {propose: cancel_reservation, args: *it, expect: {verdict: escalate, rule: cancellations-an-hour}}

  - name: A looping agent is stopped, and can still hand over
    steps:
      - {propose: list_all_airports, repeat: 3}
      - {propose: list_all_airports, expect: {verdict: block, rule: stop.max_repeats}}
      - {propose: transfer_to_human_agents, args: {summary: I am going in circles.}, expect: approve}
