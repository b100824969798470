# Model calls, paid for by the token. A call holds the most that it could cost, and is charged what it did cost.
version: 1

vars:
  # USD for a million tokens. These are made up: put in your provider's.
  prices:
    small: {input: 0.25, output: 1}
    large: {input: 5, output: 20}
  usd_a_day: 50
tenants:
  trial: {vars: {usd_a_day: 1}}

let:
  price: vars.prices[args.model]

agents:
  "research-*": {scopes: [models.large]}

actions:
  complete:
    executor: models
    args:
      model: {enum: [small, large]}
      prompt: {type: string, maxLength: 100_000}
      max_tokens: {type: integer, minimum: 1, maximum: 32_000}

rules:
  - id: large-model
    when: args.model == 'large'
    unless: "'models.large' in scopes"
    then: revise
    suggest: {model: "'small'"}
    reason: This agent may use only the small model.

budgets:
  - id: usd-a-day
    # No token is shorter than a byte, so this bounds the cost, but for what the provider adds to a prompt.
    cost: (size(bytes(args.prompt)) * let.price.input + args.max_tokens * let.price.output) / 1000000
    settle: (result.input_tokens * let.price.input + result.output_tokens * let.price.output) / 1000000
    limit: vars.usd_a_day
    window: day
    timezone: America/New_York
    then: escalate
    queue: finops

  - id: output-tokens-an-hour
    cost: args.max_tokens
    settle: result.output_tokens
    per: [agent]
    limit: 100_000
    window: 1h
    then: revise                # suggests the `max_tokens` that still fits

stop:
  max_steps: 200
  max_repeats: 5
  max_duration: 2h

queues:
  finops: {reviewers: ["group:finops"], timeout: 1h}
