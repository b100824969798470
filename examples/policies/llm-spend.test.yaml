defaults: {agent: research-1}

cases:
  - name: A call holds its worst case, and is charged what it used
    steps:
      - propose: complete
        args: {model: large, prompt: Summarise., max_tokens: 1000}
        expect: {verdict: approve, budget: {id: usd-a-day, held: 0.02005, spent: 0}}
      - outcome: succeeded
        result: {input_tokens: 4, output_tokens: 100}
        expect:
          budget:
            - {id: usd-a-day, held: 0, spent: 0.00202}
            - {id: output-tokens-an-hour, key: [research-1], spent: 100}

  - name: A call that is never heard of again is charged in full, until an operator knows better
    steps:
      - {propose: complete, args: {model: large, prompt: Summarise., max_tokens: 1000}}
      - wait: 15m
        expect: {state: unknown, budget: {id: usd-a-day, spent: 0.02005}}
      - resolve: failed
        expect: {state: failed, budget: {id: usd-a-day, spent: 0}}

  - name: Other agents are offered the small model
    agent: triage-1
    propose: complete
    args: {model: large, prompt: Sort these., max_tokens: 500}
    expect: {verdict: revise, rule: large-model, suggestion: {model: small}}

  - name: Near the hourly limit, the agent is told what fits
    steps:
      - {propose: complete, args: &long {model: large, prompt: Write., max_tokens: 32000}, repeat: 3}
      - propose: complete
        args: *long
        expect: {verdict: revise, rule: output-tokens-an-hour, suggestion: {max_tokens: 4000}}

  - name: A trial's dollar comes back at midnight in New York
    tenant: trial
    start: 2027-01-05 23:00 -05:00
    steps:
      - {propose: complete, args: *long}
      - {outcome: succeeded, result: {input_tokens: 2, output_tokens: 32000}}
      - {propose: complete, args: *long, expect: {rule: usd-a-day, queue: finops}}
      - {review: reject, groups: [finops], comment: Wait for tomorrow., expect: blocked}
      - at: 2027-01-06 00:00 -05:00
      - {propose: complete, args: *long, expect: approve}
