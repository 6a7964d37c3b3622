"""Twenty tasks with checkable answers, each on a large generated result of a common shape."""

import json
from collections import Counter
from dataclasses import dataclass, field
from random import Random

WORDS = [
    "cache",
    "queue",
    "retry",
    "timeout",
    "upload",
    "parser",
    "token",
    "schema",
    "index",
    "button",
    "export",
    "login",
    "invoice",
    "worker",
    "limit",
    "header",
    "report",
    "search",
    "webhook",
    "session",
    "migration",
    "layout",
    "storage",
    "billing",
    "alert",
    "backup",
    "locale",
    "cursor",
]
PEOPLE = [f"user{n}" for n in range(11, 23)]


@dataclass
class Task:
    question: str
    # The text that each tool returns.
    results: dict[str, str]
    # What the last line of the reply must be or, with `writes`, the `content` given to that tool.
    answer: str
    writes: str | None = None
    arguments: dict[str, list[str]] = field(default_factory=dict)


def words(random, count):
    return " ".join(random.choices(WORDS, k=count))


def issues(random):
    rows = []
    for number in random.sample(range(100, 999), 28):
        login, url = random.choice(PEOPLE), f"https://git.example.com/api/repos/shop/web/issues/{number}"
        rows.append(
            {
                "id": random.randrange(10**9),
                "number": number,
                "title": words(random, 5).capitalize(),
                "state": random.choice(["open", "closed"]),
                "user": {"login": login, "id": int(login[4:]), "url": f"https://git.example.com/api/{login}"},
                "labels": [
                    {"name": name, "color": "ededed"} for name in random.sample(["bug", "ui", "p1"], 2)
                ],
                "comments": random.randrange(40),
                "milestone": {
                    "title": f"v2.{random.randrange(9)}",
                    "due_on": f"2027-0{random.randrange(1, 9)}-15",
                },
                "body": f"{words(random, 35)}. {words(random, 25)}.",
                **{f"{name}_url": f"{url}/{name}" for name in ("comments", "events")},
                "created_at": f"2026-{random.randrange(1, 13):02}-{random.randrange(1, 29):02}T09:00:00Z",
            }
        )
    return rows


def orders(random):
    return [
        {
            "id": 5000 + n,
            "customer": random.choice(PEOPLE),
            "status": random.choice(["paid"] * 12 + ["refunded"]),
            "cents": random.randrange(100, 90_000),
            "coupon": random.choice([None, None, "SPRING"]),
            "note": words(random, 6),
        }
        for n in range(150)
    ]


def blocks(random):
    def block(n):
        text = {
            "type": "text",
            "text": {"content": (said := words(random, 9)), "link": None},
            "plain_text": said,
        }
        text["annotations"] = {"bold": False, "italic": False, "color": "default"}
        body = {"rich_text": [text], "checked": random.random() < 0.85, "color": "default"}
        return {
            "object": "block",
            "id": f"{random.getrandbits(64):016x}",
            "type": "to_do",
            "to_do": body,
            "n": n,
        }

    return [block(n) for n in range(45)]


def log_lines(random):
    return [
        f"2027-01-02T10:{n // 60:02}:{n % 60:02}Z INFO {words(random, 5)} id={random.getrandbits(24):06x}"
        for n in range(330)
    ]


def issue_tasks(random):
    def task(question, rows, answer):
        return Task(question, {"list_issues": json.dumps(rows)}, str(answer))

    rows = issues(random)
    yield task(f"Who opened issue {rows[17]['number']}?", rows, rows[17]["user"]["login"])
    rows = issues(random)
    count = sum(r["state"] == "open" and any(x["name"] == "bug" for x in r["labels"]) for r in rows)
    yield task("How many open issues have the label bug?", rows, count)
    rows = issues(random)
    rows[19]["body"] += " It only happens on Safari."
    yield task("Which issue says that it happens only on Safari? Give its number.", rows, rows[19]["number"])
    rows = issues(random)
    yield task(
        f"When is the milestone of issue {rows[9]['number']} due?", rows, rows[9]["milestone"]["due_on"]
    )
    rows = issues(random)
    yield task("Does any issue mention Firefox? Answer yes or no.", rows, "no")
    rows = issues(random)
    rows[21]["body"] = rows[21]["body"].replace(". ", ". Firefox shows it too. ")
    yield task("Does any issue mention Firefox? Answer yes or no.", rows, "yes")
    rows = issues(random)
    question = f"Post the whole body of issue {rows[12]['number']}, unchanged, as a note."
    yield Task(
        question, {"list_issues": json.dumps(rows)}, rows[12]["body"], "post_note", {"post_note": ["content"]}
    )


def order_tasks(random):
    def task(question, rows, answer):
        # A database server prints its rows as Python does.
        return Task(question, {"list_orders": repr(rows)}, str(answer))

    rows = orders(random)
    yield task("Which order is the largest? Give its id.", rows, max(rows, key=lambda r: r["cents"])["id"])
    rows = orders(random)
    total = sum(r["cents"] for r in rows if r["status"] == "refunded")
    yield task("How many cents were refunded in all?", rows, total)
    rows = orders(random)
    yield task("What is the note of order 5088?", rows, rows[88]["note"])
    rows = orders(random)
    rows[60]["customer"] = rows[101]["customer"] = "user99"
    people = [{"login": name, "city": words(random, 1).title() + "ton"} for name in (*PEOPLE, "user99")]
    results = {"list_orders": json.dumps(rows), "list_customers": json.dumps(people)}
    yield Task("In which city does the customer of order 5101 live?", results, people[-1]["city"])


def block_tasks(random):
    def task(question, rows, answer, more=False):
        page = {
            "object": "list",
            "results": rows,
            "next_cursor": "c_91f3" if more else None,
            "has_more": more,
        }
        return Task(question, {"get_page_blocks": json.dumps(page)}, str(answer))

    rows = blocks(random)
    yield task(
        "How many to-dos on the page are not checked?", rows, sum(not r["to_do"]["checked"] for r in rows)
    )
    rows = blocks(random)
    rows[31]["to_do"]["rich_text"][0]["annotations"]["bold"] = True
    yield task("One to-do is in bold. What is its block id?", rows, rows[31]["id"])
    yield task("Which cursor gives the page's next blocks?", blocks(random), "c_91f3", more=True)
    rows = blocks(random)
    said = rows[27]["to_do"]["rich_text"][0]["plain_text"]
    yield task(f'What is the block id of the to-do "{said}"?', rows, rows[27]["id"])


def text_tasks(random):
    lines = log_lines(random)
    lines[170] = lines[170].replace("INFO", "ERROR")
    yield Task("Which request failed? Give its id.", {"get_logs": "\n".join(lines)}, lines[170][-6:])
    lines = log_lines(random)
    for n in random.sample(range(330), 7):
        lines[n] = lines[n].replace("INFO", "WARN")
    yield Task("How many warnings are in the logs?", {"get_logs": "\n".join(lines)}, "7")
    lines = log_lines(random)
    yield Task(
        "What is the id of the last request in the logs?", {"get_logs": "\n".join(lines)}, lines[-1][-6:]
    )
    nodes = [f'uid=3_{n} {random.choice(["link", "StaticText"])} "{words(random, 6)}"' for n in range(400)]
    nodes[222] = 'uid=3_222 button "Download invoice"'
    yield Task(
        "Which uid must I click to download the invoice?", {"take_snapshot": "\n".join(nodes)}, "3_222"
    )
    names = Counter(random.choices(WORDS, k=200))
    settings = {
        f"{name}_{n}": {"on": True, "about": words(random, 10)} for name in names for n in range(names[name])
    }
    key = list(settings)[120]
    settings[key]["on"] = False
    results, arguments = {"read_file": json.dumps(settings, indent=1)}, {"read_file": ["path"]}
    yield Task("Which setting in flags.json is off?", results, key, None, arguments)


def tasks(seed):
    random = Random(seed)
    return [task for kind in (issue_tasks, order_tasks, block_tasks, text_tasks) for task in kind(random)]
