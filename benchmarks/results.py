"""The time to shorten a result of 1 MB, as a multiple of the time that `json.loads` takes to read it."""

import json
import random
from timeit import repeat

from bridge.results import shorten

SIZE = 1_000_000


def flat(n):
    return {"id": n, "name": f"item {n}", "price": random.randrange(10_000) / 100, "in_stock": n % 3 > 0}


def nested(n):
    user = {"login": f"user{n % 40}", "id": n % 40, "url": f"https://example.com/users/{n % 40}"}
    labels = [{"name": f"area {k}", "color": "ededed"} for k in range(n % 3)]
    return {"id": n, "title": f"Issue {n}", "body": "It fails.\n" * (n % 50), "user": user, "labels": labels}


def wide(n):
    return {f"part{k}": nested(n + k) for k in range(12)}


def seconds(work, *args, **options):
    return min(repeat(lambda: work(*args, **options), number=1, repeat=7))


def main():
    random.seed(0)
    print("| 1 MB of | Table ÷ `json.loads` | Preview ÷ `json.loads` |\n|---|--:|--:|")
    for row in (flat, nested, wide):
        count = SIZE * 100 // len(json.dumps([row(n) for n in range(100)]))
        text = json.dumps([row(n) for n in range(count)])
        times = (
            seconds(shorten, text, "rows", {}, limit=20_000, advice=advice) for advice in (None, "Read it.")
        )
        reading = seconds(json.loads, text)
        print(f"| {row.__name__.title()} rows | {' | '.join(f'{each / reading:.1f}' for each in times)} |")


if __name__ == "__main__":
    main()
