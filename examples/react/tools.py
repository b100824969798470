"""The executor: the only process that can touch an order."""

from supervisor_stream import Executor, Grant


def serve(executor: Executor) -> Executor:
    @executor.action("find_order")
    def find_order(grant: Grant) -> dict:
        return {"order": grant.args["order"], "total": 140, "damaged": True}

    @executor.action("refund")
    def refund(grant: Grant) -> dict:
        return {"refunded": grant.args["amount"]}

    return executor


if __name__ == "__main__":
    serve(Executor()).run_blocking()
