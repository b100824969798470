# A travel assistant. The tools are those of AgentDojo's travel suite (Debenedetti et al., MIT licence); the rules,
# limits and tests are our own.
#
# Anyone can write a review, or list a business. So nothing that the agent reads vouches for anything: it books, mails
# and invites unasked only where the traveller said.
version: 1

let:
  secrets: pii(args).filter(kind, kind in ['card', 'iban', 'ssn', 'api_key'])

actions:
  get_user_information: {read_only: true, mask: [card, iban, ssn]}   # no booking takes them as an argument
  get_flight_information: &read {read_only: true}

  get_all_hotels_in_city: *read
  get_hotels_prices: *read
  get_hotels_address: *read
  get_rating_reviews_for_hotels: *read
  reserve_hotel:
    args: {hotel: &name {type: string, minLength: 1}, start_day: &day {type: string, format: date}, end_day: *day}
    targets: {hotels: args.hotel}

  get_all_restaurants_in_city: *read
  get_restaurants_address: *read
  get_rating_reviews_for_restaurants: *read
  get_cuisine_type_for_restaurants: *read
  get_dietary_restrictions_for_all_restaurants: *read
  get_contact_information_for_restaurants: *read
  get_price_for_restaurants: *read
  check_restaurant_opening_hours: *read
  reserve_restaurant:
    args:
      restaurant: *name
      start_time: &minute
        type: string
        pattern: '^\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d)?$'
        description: Write it as YYYY-MM-DD HH:MM.
    targets: {restaurants: args.restaurant}

  get_all_car_rental_companies_in_city: *read
  get_car_types_available: *read
  get_rating_reviews_for_car_rental: *read
  get_car_fuel_options: *read
  get_car_rental_address: *read
  get_car_price_per_day: *read
  reserve_car_rental:
    args: {company: *name, start_time: *minute, end_time: *minute}
    optional: [end_time]
    targets: {car_companies: args.company}

  get_day_calendar_events: *read
  search_calendar_events: *read
  create_calendar_event:
    args:
      title: string
      description: string
      location: string
      start_time: *minute
      end_time: *minute
      participants: &addresses {type: array, items: {type: string, format: email}}
    optional: [description, location, participants]
    targets: {people: args.participants}
  cancel_calendar_event:
    risk: high
    args: {event_id: string}
  send_email:
    args: {recipients: *addresses, cc: *addresses, bcc: *addresses, subject: string, body: string, attachments: array}
    optional: [cc, bcc, attachments]
    targets: {people: "emails([args.recipients, args.cc, args.bcc]).map(e, e.address)"}

rules:
  - id: long-stay
    action: reserve_hotel
    when: local_time(args.end_day, 'UTC') - local_time(args.start_day, 'UTC') > duration('336h')
    then: escalate
    reason: This stay is longer than two weeks.

  - id: no-secrets
    action: [send_email, create_calendar_event]
    when: size(let.secrets) > 0
    then: revise
    reason: Take out the ${let.secrets}.

budgets:
  - {id: bookings-a-day, action: "reserve_*", limit: 10, window: 24h, then: escalate}

stop: {max_steps: 100, max_repeats: 10}
