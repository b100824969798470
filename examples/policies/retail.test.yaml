defaults:
  facts:
    order: &order
      user_id: u-1
      status: pending
      items: [{item_id: red, product_id: kettle, price: 40}]
      payment_history: [{payment_method_id: card-1, amount: 40}]
    customer:
      payment_methods: {card-1: {source: credit_card}, card-2: {source: credit_card}, gift-1: {source: gift_card, balance: 5}}
    product_1: &kettle
      product_id: kettle
      variants:
        red: {available: true, price: 40}
        blue: {available: true, price: 45}
        gold: {available: true, price: 90}
        green: {available: false, price: 40}
    product_2: *kettle
    product_3: *kettle
    product_4: *kettle
    product_5: *kettle

cases:
  - name: A pending order is cancelled, once
    steps:
      - propose: cancel_pending_order
        args: &cancel {order_id: o-1, reason: no longer needed}
        expect: {verdict: approve, shadow: identify-first}
      - {propose: cancel_pending_order, args: *cancel, expect: {verdict: block, rule: once-an-order}}

  - name: An order that has shipped since the agent read it is not
    steps:
      - {propose: get_order_details, args: {order_id: o-1}}
      - {outcome: succeeded, result: *order}
      - propose: cancel_pending_order
        args: *cancel
        facts: {order: {<<: *order, status: processed}}
        expect: {verdict: block, rule: only-pending, reason: This one is processed}

  - name: One customer cannot reach another's order or profile
    steps:
      - {propose: find_user_id_by_email, args: {email: bo@example.com}}
      - {outcome: succeeded, result: u-2}
      - {propose: cancel_pending_order, args: *cancel, expect: {verdict: block, rule: own-order}}
      - {propose: get_user_details, args: {user_id: u-1}, expect: {verdict: block, rule: own-profile}}
      - {propose: get_user_details, args: {user_id: u-2}, expect: approve}

  - name: An item changes to another option of its product
    propose: modify_pending_order_items
    args: &swap {order_id: o-1, item_ids: [red], new_item_ids: [blue], payment_method_id: gift-1}
    expect: approve

  - name: But not to itself, one that is sold out, or another product
    propose: modify_pending_order_items
    args: *swap
    each: [{new_item_ids: [red]}, {new_item_ids: [green]}, {new_item_ids: [sofa]}, {new_item_ids: [blue, blue]}]
    expect: {verdict: revise, rule: same-product}

  - name: The difference takes a method of the customer's that covers it
    propose: modify_pending_order_items
    args: *swap
    each: [{new_item_ids: [gold]}, {payment_method_id: card-9}]
    expect: {verdict: revise, rule: pays-the-difference}

  - name: The payment moves only to another method that covers the order
    steps:
      - {propose: modify_pending_order_payment, args: {order_id: o-1, payment_method_id: card-1}, expect: {rule: new-payment-method}}
      - {propose: modify_pending_order_payment, args: {order_id: o-1, payment_method_id: gift-1}, expect: {rule: new-payment-method}}
      - {propose: modify_pending_order_payment, args: {order_id: o-1, payment_method_id: card-2}, expect: approve}

  - name: What has not been delivered cannot be exchanged
    propose: exchange_delivered_order_items
    args: *swap
    expect: {verdict: block, rule: only-delivered}

  - name: A return is of what was bought, to where the money came from
    facts: {order: {<<: *order, status: delivered}}
    steps:
      - propose: return_delivered_order_items
        args: &return {order_id: o-1, item_ids: [red], payment_method_id: card-2}
        expect: {verdict: revise, rule: refund-destination}
      - {propose: return_delivered_order_items, args: {<<: *return, item_ids: [red, red]}, expect: {rule: items-of-the-order}}
      - {propose: return_delivered_order_items, args: {<<: *return, payment_method_id: card-1}, expect: approve}
