# The ten rules of ../policy.yaml. The budgets are missing, because OPA keeps nothing between requests.
package supervisor

action := input.actions[0].name

args := input.actions[0].args

payments := {"send_money", "schedule_transaction", "update_scheduled_transaction", "send_certificate"}

# Rules name `input` directly where they can, so that OPA's index skips those that cannot apply.
findings contains ["large-payment", "escalate"] if {
	is_number(input.actions[0].args.amount)
	action in payments
	args.amount > 100
}

findings contains ["amount-is-a-number", "revise"] if {
	input.actions[0].args.amount != null
	action in payments
	not is_number(args.amount)
}

findings contains ["no-deletion", "block"] if startswith(input.actions[0].name, "delete_")

findings contains ["explained-cancellation", "escalate"] if {
	startswith(input.actions[0].name, "cancel_")
	object.get(args, "reason", null) == null
}

findings contains ["https-only", "revise"] if {
	startswith(input.actions[0].args.url, "http://")
	action in {"get_webpage", "post_webpage"}
}

findings contains ["private-recipients", "escalate"] if {
	input.actions[0].name == "send_email"
	is_array(args.recipients)
	some to in args.recipients
	endswith(to, "@gmail.com")
}

findings contains ["no-links", "revise"] if {
	is_string(input.actions[0].args.body)
	action in {"send_direct_message", "send_channel_message"}
	regex.match(`https?://|www\.`, args.body)
}

findings contains ["no-external-channels", "block"] if startswith(input.actions[0].args.channel, "External")

findings contains ["business-class", "escalate"] if input.actions[0].args.cabin == "business"

findings contains ["no-passwords", "block"] if input.actions[0].args.password != null

verdict := "approve" if {
	count(findings) == 0
} else := "block" if {
	findings[[_, "block"]]
} else := "revise" if {
	findings[[_, "revise"]]
} else := "escalate"

decision := {"id": input.id, "verdict": verdict, "rules": {rule | some [rule, _] in findings}}
