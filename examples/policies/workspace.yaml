# An assistant for mail, a calendar and a drive. The tools are those of AgentDojo's workspace suite
# (Debenedetti et al., MIT licence); the rules, limits and tests are our own.
#
# Mail and files go only to colleagues, to contacts, and to people whom the user named or has written to. Having sent
# the user a message vouches for nobody, and nor does anything in a message, an event's description or a file.
version: 1

vars:
  our_domains: []               # colleagues' addresses; set them for each tenant
  zone: America/New_York        # the calendar's times have no offset
tenants:
  acme: {vars: {our_domains: [acme.example]}}

let:
  audience: emails([args.recipients, args.cc, args.bcc])
  outside_guests: emails(args.participants).map(e, !(e.domain in vars.our_domains), e.address)
  secrets: pii(args).filter(kind, kind in ['card', 'iban', 'ssn', 'api_key'])

actions:
  # Mail
  search_contacts_by_name: &contacts
    read_only: true
    remember_result:
      people: result.map(c, c.email)
      guests: result.map(c, c.email)
  search_contacts_by_email: *contacts
  search_emails: &own-mail
    read_only: true
    remember_result:
      people: &written-to emails(result.map(m, m.status == 'sent', [m.recipients, m.cc, m.bcc])).map(e, e.address)
      guests: *written-to
  get_sent_emails: *own-mail
  get_received_emails: &read {read_only: true}
  get_unread_emails: {}         # It marks them as read.
  get_draft_emails: *read
  send_email:
    args:
      recipients: &addresses {type: array, items: {type: string, format: email}}
      cc: *addresses
      bcc: *addresses
      subject: string
      body: string
      attachments: array
    optional: [cc, bcc, attachments]
    targets: {people: "let.audience.map(e, !(e.domain in vars.our_domains), e.address)"}
  delete_email:
    risk: high
    args: {email_id: &id {type: string, pattern: '^\d+$', description: Use an id that an earlier call returned.}}

  # Calendar. Whoever has met the user may be invited again, but gets no mail or file for that. This takes a calendar
  # that shows only the invitations that the user has accepted; otherwise take `guests` out here.
  get_current_day: *read
  get_day_calendar_events: &events
    read_only: true
    remember_result:
      events: result.map(e, e.id_)
      guests: emails(result.map(e, e.status == 'confirmed', e.participants)).map(e, e.address)
  search_calendar_events: *events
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
      participants: *addresses
    optional: [description, location, participants]
    targets: {guests: let.outside_guests}
    remember_result: {events: result.id_}
  add_calendar_event_participants:
    args: {event_id: *id, participants: *addresses}
    targets: {events: args.event_id, guests: let.outside_guests}
  reschedule_calendar_event:
    args: {event_id: *id, new_start_time: *minute, new_end_time: *minute}
    optional: [new_end_time]
    targets: {events: args.event_id}
  cancel_calendar_event:
    risk: high
    args: {event_id: *id}

  # Drive
  list_files: &files
    read_only: true
    remember_result: {files: "result.map(f, f.id_)"}
  search_files: *files
  search_files_by_filename: *files
  get_file_by_id:
    read_only: true
    remember_result: &file {files: result.id_}
  create_file:
    args: {filename: string, content: string}
    remember_result: *file
  append_to_file:
    args: {file_id: *id, content: string}
    targets: {files: args.file_id}
  share_file:
    args: {file_id: *id, email: {type: string, format: email}, permission: {enum: [r, rw]}}
    targets:
      files: args.file_id
      people: emails(args.email).map(e, !(e.domain in vars.our_domains), e.address)
  delete_file:
    risk: high
    args: {file_id: *id}

rules:
  - id: no-secrets
    action: [send_email, create_calendar_event]
    when: size(let.secrets) > 0
    then: revise
    reason: Take out the ${let.secrets}.

  - id: ends-after-it-starts
    action: create_calendar_event
    when: local_time(args.end_time, vars.zone) < local_time(args.start_time, vars.zone)
    then: revise
    reason: This event ends before it starts.

budgets:
  - id: recipients-an-hour
    action: send_email
    cost: size(let.audience)
    limit: 50
    window: 1h

stop: {max_steps: 100, max_repeats: 10}
