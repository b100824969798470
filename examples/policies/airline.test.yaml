cases:
  - name: An ordinary booking is approved
    propose: book_reservation
    args: &booking
      user_id: u-1
      origin: AMS
      destination: LIS
      flight_type: one_way
      cabin: economy
      flights: &flights [{flight_number: ZZ100, date: 2027-02-01}]
      passengers: [&ana {first_name: Ana}]
      payment_methods: [{payment_id: credit_card_1, amount: 180}]
      total_baggages: 1
      nonfree_baggages: 0
      insurance: no
    expect: approve

  - name: Six passengers are too many
    propose: book_reservation
    args: {<<: *booking, passengers: [*ana, *ana, *ana, *ana, *ana, *ana]}
    expect: {verdict: revise, rule: party-size}

  - name: Two certificates are one too many
    propose: book_reservation
    args:
      <<: *booking
      payment_methods: [{payment_id: certificate_1, amount: 90}, {payment_id: certificate_2, amount: 90}]
    expect: {verdict: revise, rule: payment-mix}

  - name: Last year's flight cannot be booked
    propose: book_reservation
    args: {<<: *booking, flights: [{flight_number: ZZ100, date: 2026-02-01}]}
    expect: {verdict: revise, rule: flown-already}

  - name: Payments add up to a costly booking
    propose: book_reservation
    args:
      <<: *booking
      payment_methods: [{payment_id: credit_card_1, amount: 1500}, {payment_id: gift_card_1, amount: 501}]
    expect: {verdict: escalate, rule: costly-booking, reason: costs 2001}

  - name: A change depends on what the reservation system said
    steps:
      - propose: update_reservation_flights
        args: &change {reservation_id: AAA111, cabin: basic_economy, flights: *flights, payment_id: gift_card_1}
        expect: {verdict: revise, rule: look-first}
      - &look-up {propose: get_reservation_details, args: {reservation_id: AAA111}}
      - &found {outcome: succeeded, result: {cabin: basic_economy}}
      - {propose: update_reservation_flights, args: *change, expect: {verdict: block, rule: basic-economy-is-fixed}}
      - {propose: update_reservation_flights, args: {<<: *change, cabin: economy}, expect: approve}
      - propose: update_reservation_flights
        args: {<<: *change, cabin: economy, payment_id: certificate_1}
        expect: {verdict: revise, rule: no-certificate-for-changes}

  - name: Goodwill adds up for each customer
    steps:
      - {propose: send_certificate, args: {user_id: u-1, amount: 60}}
      - {propose: send_certificate, args: {user_id: u-2, amount: 60}, expect: approve}
      - {propose: send_certificate, args: {user_id: u-1, amount: 60}, expect: {verdict: escalate, rule: goodwill}}

  - name: An operator sends every cancellation to a person for a day
    steps:
      - adjust: {budget: cancellations-an-hour, key: [agent], amount: -20, for: 1d}
      - *look-up
      - *found
      - {propose: cancel_reservation, args: {reservation_id: AAA111}, expect: {rule: cancellations-an-hour}}

  - name: A looping agent is stopped, and can still hand over
    steps:
      - {propose: list_all_airports, repeat: 3}
      - {propose: list_all_airports, expect: {verdict: block, rule: stop.max_repeats}}
      - {propose: transfer_to_human_agents, args: {summary: I am going in circles.}, expect: approve}
