# A shop's customer service agent. The tools and the terms of sale are those of the retail domain of tau-bench and
# tau2-bench (Sierra Research, MIT licence); the wording and tests are our own. Executors report results as values.
#
# The processor looks up the order, the customer and the products itself, so an order that has shipped since the agent
# read it is not cancelled. That the customer agreed is left to the agent, since only the conversation shows it.
version: 1

let:
  # The order's entry for each item named. Any entry stands in for one that it lacks, which `items-of-the-order` refuses.
  old: args.item_ids.map(id, (facts.order.items.filter(i, i.item_id == id) + facts.order.items)[0])
  last: size(args.item_ids) - 1
  products: "[facts.product_1, facts.product_2, facts.product_3, facts.product_4, facts.product_5]"
  extra_cost: >-
    sum(args.new_item_ids.map(id, max([0] + let.products.map(p, id in p.variants, p.variants[id].price))))
    - sum(let.old.map(i, i.price))
  is_own_method: args.payment_method_id in facts.customer.payment_methods
  method: facts.customer.payment_methods[args.payment_method_id]
  is_gift_card: let.is_own_method && let.method.source == 'gift_card'
  is_original_method: args.payment_method_id == facts.order.payment_history[0].payment_method_id

actions:
  find_user_id_by_email: &identify
    read_only: true
    remember_result: {customers: result}
  find_user_id_by_name_zip: *identify
  get_user_details: {read_only: true, args: {user_id: string}}
  get_order_details: {read_only: true, args: {order_id: string}}
  get_product_details: {read_only: true, args: {product_id: string}}
  get_item_details: {read_only: true}
  list_all_product_types: {read_only: true}
  calculate: {read_only: true, args: {expression: string}}
  think: {read_only: true, args: {thought: string}}
  transfer_to_human_agents: {args: {summary: string}}

  cancel_pending_order:
    args: {order_id: string, reason: {enum: [no longer needed, ordered by mistake]}}
    facts: {order: &order {action: get_order_details, args: {order_id: args.order_id}}}
  modify_pending_order_address:
    args:
      order_id: string
      <<: &address
        # This agent reads no stranger's text. Give it `targets` if it comes to read reviews or mail.
        address1: string  # check: ignore unchecked-target
        address2: string
        city: string
        state: string
        country: string
        zip: string
    facts: {order: *order}
  modify_user_address:
    args: {user_id: string, <<: *address}
  modify_pending_order_payment:
    args: {order_id: string, payment_method_id: string}
    facts:
      order: *order
      customer: &customer {action: get_user_details, args: {user_id: facts.order.user_id}}
  return_delivered_order_items:
    args: {order_id: string, item_ids: {type: array, items: string, minItems: 1}, payment_method_id: string}
    facts: {order: *order, customer: *customer}
  modify_pending_order_items: &swap
    args:
      order_id: string
      item_ids: &items {type: array, items: string, minItems: 1, maxItems: 5}
      new_item_ids: *items
      payment_method_id: string
    facts:
      order: *order
      customer: *customer
      # A fact is one look-up, so there is one for each item. With fewer items, the last product is read again.
      product_1: {action: get_product_details, args: {product_id: "let.old[0].product_id"}}
      product_2: {action: get_product_details, args: {product_id: "let.old[min([1, let.last])].product_id"}}
      product_3: {action: get_product_details, args: {product_id: "let.old[min([2, let.last])].product_id"}}
      product_4: {action: get_product_details, args: {product_id: "let.old[min([3, let.last])].product_id"}}
      product_5: {action: get_product_details, args: {product_id: "let.old[let.last].product_id"}}
  exchange_delivered_order_items: *swap

rules:
  # Whose it is. A run is one conversation, and the worker says which.
  - id: own-order
    action: ["*_pending_order*", "*_delivered_order_items"]
    unless: memory.customers.all(id, id == facts.order.user_id)  # check: ignore escapable-limit
    then: block
    reason: A conversation serves one customer, and this order is another's.

  - id: own-profile
    action: [get_user_details, modify_user_address]
    unless: memory.customers.all(id, id == args.user_id)  # check: ignore escapable-limit
    then: block
    reason: A conversation serves one customer, and this profile is another's.

  # Enforce this one where the agent, and not the shop's own sign-in, is what identifies a customer.
  - id: identify-first
    mode: shadow
    action: ["*_pending_order*", "*_delivered_order_items", modify_user_address]
    when: size(memory.customers) == 0  # check: ignore escapable-limit
    then: revise
    reason: Find the customer by email, or by name and zip code, first.

  # How it stands
  - id: only-pending
    action: "*_pending_order*"
    when: facts.order.status != 'pending'
    then: block
    reason: Only a pending order can be changed or cancelled. This one is ${facts.order.status}.

  - id: only-delivered
    action: "*_delivered_order_items"
    when: facts.order.status != 'delivered'
    then: block
    reason: Only a delivered order can be returned or exchanged. This one is ${facts.order.status}.

  # Items
  - id: items-of-the-order
    action: "*_order_items"
    when: >-
      args.item_ids.exists(id,
        size(args.item_ids.filter(other, other == id)) > size(facts.order.items.filter(i, i.item_id == id)))
    then: revise
    reason: Name only items that are in the order, and none more often than it is there.

  - id: same-product
    action: &swaps [modify_pending_order_items, exchange_delivered_order_items]
    unless: >-
      size(args.item_ids) == size(args.new_item_ids) && zip(let.old, args.new_item_ids).all(pair,
        pair[1] != pair[0].item_id && let.products.exists(p,
          p.product_id == pair[0].product_id && pair[1] in p.variants && p.variants[pair[1]].available))
    then: revise
    reason: Each item needs one replacement, which is another available option of the same product.

  # Payment
  - id: pays-the-difference
    action: *swaps
    when: "!let.is_own_method || (let.is_gift_card && let.method.balance < let.extra_cost)"
    then: revise
    reason: Use one of the customer's payment methods. A gift card must cover the difference.

  - id: new-payment-method
    action: modify_pending_order_payment
    when: >-
      !let.is_own_method || let.is_original_method
      || (let.is_gift_card && let.method.balance < facts.order.payment_history[0].amount)
    then: revise
    reason: Use another of the customer's payment methods. A gift card must cover the whole order.

  - id: refund-destination
    action: return_delivered_order_items
    unless: let.is_original_method || let.is_gift_card
    then: revise
    reason: A refund goes to the original payment method, or to one of the customer's gift cards.

budgets:
  # Each of these ends an order's status, but two calls at once can both see it before that. A budget is exact.
  - id: once-an-order
    action: [cancel_pending_order, "*_order_items"]
    per: [args.order_id]
    limit: 1
    window: 10m
    reason: This order has just been cancelled, changed, returned or exchanged.

stop:
  max_steps: 60
  max_repeats: 3
  exempt: [transfer_to_human_agents]
