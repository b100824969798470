"""The executor: the only process that can put a task in another agent's inbox."""

from supervisor_stream import Executor, Grant

executor = Executor()


@executor.action("hand_over")
def hand_over(grant: Grant) -> str:
    return f"delivered to {grant.args['to']}"


if __name__ == "__main__":
    executor.run_blocking()
