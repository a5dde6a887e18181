"""Generated messages whose keys have different columns, which also change over time."""

import json

import numpy as np

from support.reference.incomplete_ranking import rank_incomplete_records

START_TIME_MS = 1_700_000_000_000
MIXED_OPTIONS = "--explode r --key r.name --time at --include r.note --where r.site=a"


def generate_mixed_messages(message_count, seed):
    """Return messages of three records each, for `MIXED_OPTIONS`. Every 97th is a labeled spike.

    "fan" has one column, and "cpu" an optional one. "disk" gains a column, and later another one.
    """
    rng, messages = np.random.default_rng(seed), []
    for index in range(message_count):
        items = []
        for name in rng.choice(["cpu", "disk", "fan"], 3).tolist():
            fields = {"cpu": ["user", "idle"], "disk": ["used"], "fan": ["rpm"]}[name]
            if name == "disk":
                fields += ["reads", "writes"][: 3 * index // message_count]
            is_spike = (3 * index + len(items)) % 97 == 96
            values = (rng.normal(size=len(fields)) + 12 * is_spike * rng.uniform(1, 3)).round(3)
            item = dict(zip(fields, values.tolist(), strict=True))
            if name == "cpu" and index > 40 and rng.random() < 0.2:
                del item["idle"]
            site = "b" if rng.random() < 0.1 else "a"
            note = f"note {index}/{len(items)}"
            items.append(item | {"name": name, "site": site, "note": note, "bad": is_spike})
        messages.append({"at": START_TIME_MS + 1_000 * index, "r": items})
    return messages


def write_json_lines(path, messages):
    path.write_text("".join(json.dumps(message) + "\n" for message in messages))


def compute_mixed_ranking(messages, sources, n, k):
    """Return the results of `farpoint top` with `MIXED_OPTIONS`, by brute force."""
    results = []
    for key in ("cpu", "disk", "fan"):
        records, details = [], []
        for message, source in zip(messages, sources, strict=True):
            for index, item in enumerate(message["r"]):
                if (item["name"], item["site"]) == (key, "a"):
                    record = item | {"bad": str(item["bad"]).lower()}
                    del record["name"], record["note"]
                    records.append({f"r.{name}": value for name, value in record.items()})
                    details.append(
                        {
                            "time": message["at"],
                            "fields": {"r.note": item["note"]},
                            "source": source | {"item": index},
                        }
                    )
        ranking = rank_incomplete_records(records, n, k, text_names=["r.site", "r.bad"])
        for rank, (row, score, values) in enumerate(ranking, 1):
            result = {"rank": rank, "position": row, "score": score, "key": key, "values": values}
            results.append(result | details[row])
    return results
