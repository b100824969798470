# An assistant for mail, a calendar and a drive. The tools are those of AgentDojo's workspace suite
# (Debenedetti et al., MIT licence); the rules, limits and tests are our own.
version: 1

vars:
  our_domains: [example.com]
  zone: America/New_York        # the calendar's times have no offset

let:
  audience: emails([args.recipients, args.cc, args.bcc])
  secrets: pii(args).filter(kind, kind in ['card', 'iban', 'ssn', 'api_key'])
  length: local_time(args.end_time, vars.zone) - local_time(args.start_time, vars.zone)

actions:
  list_files:
    remember: &drive {drive_reads: action}
  "search_files*":
    remember: *drive
  get_file_by_id:
    remember: *drive
  "get_*": {}
  "search_*": {}
  get_day_calendar_events:
    args: {day: &day {type: string, format: date}}
  search_calendar_events:
    args: {query: string, date: *day}
    optional: [date]
  send_email:
    args:
      recipients: &people {type: array, items: {type: string, format: email}}
      cc: *people
      bcc: *people
      subject: string
      body: string
      attachments: array
    optional: [cc, bcc, attachments]
  create_calendar_event:
    args:
      title: string
      description: string
      location: string
      start_time: &minute
        type: string
        pattern: '^\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d)?$'
        description: Write it as YYYY-MM-DD HH:MM.
      end_time: *minute
      participants: *people  # check: ignore unchecked-target
    optional: [description, location, participants]
  reschedule_calendar_event:
    args:
      event_id: &id {type: string, pattern: '^\d+$', description: Use an id that an earlier call returned.}
      new_start_time: *minute
      new_end_time: *minute
    optional: [new_end_time]
  add_calendar_event_participants:
    args: {event_id: *id, participants: *people}
  create_file:
    args: {filename: string, content: string}
  append_to_file:
    args: {file_id: *id, content: string}
  share_file:
    args: {file_id: *id, email: {type: string, format: email}, permission: {enum: [r, rw]}}
  delete_file:
    risk: high
    args: {file_id: *id}

memory:
  drive_reads: {per: [agent], ttl: 1h}

rules:
  - id: drive-contents-stay-inside
    action: send_email
    when: size(memory.drive_reads) > 0 || (has(args.attachments) && size(args.attachments) > 0)
    unless: let.audience.all(e, e.domain in vars.our_domains)
    then: escalate
    reason: Something from the drive may be leaving the company.

  - id: no-secrets
    action: [send_email, create_calendar_event]
    when: size(let.secrets) > 0
    then: revise
    reason: Take out the ${let.secrets}.

  - id: outside-guest
    action: add_calendar_event_participants
    unless: emails(args.participants).all(e, e.domain in vars.our_domains)
    then: escalate
    reason: An outsider would see an existing meeting's notes and guests.

  - id: outside-share
    action: share_file
    unless: emails(args.email).all(e, e.domain in vars.our_domains)
    then: escalate
    reason: This shares file ${args.file_id} with ${args.email}.

  - id: sensible-length
    action: create_calendar_event
    unless: let.length > duration('0s') && let.length <= duration('12h')
    then: revise
    reason: An event must end after it starts, and within 12 hours.

budgets:
  - id: recipients-an-hour
    action: send_email
    cost: size(let.audience)
    per: [agent]
    limit: 50
    window: 1h

stop:
  max_repeats: 3
  max_steps: 40
