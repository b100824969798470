"""An ordinary Faust app that follows the verdict topics. Run it with `python verdicts.py worker`."""

import os
from collections import Counter

import faust

PREFIX = os.environ.get("SUPERVISOR_PREFIX", "")

app = faust.App(
    f"{PREFIX}verdict-counts",
    broker=[f"kafka://{address}" for address in os.environ["SUPERVISOR_BROKER"].split(",")],
    # Only with this does Faust read committed records alone. Otherwise it would see verdicts that were aborted.
    processing_guarantee="exactly_once",
    web_enabled=False,
    worker_redirect_stdouts=False,
)
verdicts = app.topic(*(PREFIX + name for name in ("approved", "revise", "escalations", "blocked")))


@app.agent(verdicts)
async def count(records: faust.StreamT) -> None:
    seen: Counter[str] = Counter()
    async for record in records:
        # Recalls and echoes share `approved` with the grants, and have no verdict. A look-up is none either.
        if (verdict := record.get("verdict")) and "fact" not in record:
            seen[verdict] += 1
            print(f"{verdict} #{seen[verdict]}: {record.get('id')}: {record.get('reason', 'sealed')}", flush=True)


if __name__ == "__main__":
    app.main()
