"""When `monitor` raises an alarm, beside dataeval's drift tests on the same features.

A batch is drawn from images that neither the reference nor any model has seen. Its true loss is the
model's accuracy on those images before they were changed, less that after.
The peers need `pip install dataeval`.
"""

from unittest import mock

import numpy as np
import pandas as pd
import torch

from benchmarks import monitor_streams as streams
from benchmarks import user_models as users
from benchmarks.common import compute_parser, in_parallel, print_table
from rootshift.data.collection import Collection
from rootshift.data.items import LostItem
from rootshift.monitoring.frames import UNKNOWN, Frames
from rootshift.monitoring.judge import BatchJudge
from rootshift.monitoring.sampling import SampledBatch

MODELS = ("adapted", *users.ARCHITECTURES, "labels alone")
SIZE, SMALL, CLEAN_BATCHES = 100, 20, 1000
HARMLESS, HARMFUL, MAX_LOSS = 3, 20, 0.1


def frames_of(columns, model):
    answers = columns.get(f"{model} answers", torch.full_like(columns["labels"], UNKNOWN))
    return Frames(*(columns[name] for name in Frames._fields[:4]), answers)


def joined(*parts):
    return Frames(*map(torch.cat, zip(*parts, strict=True)))


class Stream:
    def __init__(self, read, model):
        self.frames = {name: frames_of(columns, model) for name, columns in read.items()}
        classes = 1 + max(int(frames.labels.max()) for frames in self.frames.values())
        self.judge = BatchJudge(self.frames["reference"], 0, [*map(str, range(classes))])
        self.random = np.random.default_rng(0)

    def draw(self, name, count):
        return self.frames[name].take(self.random.permutation(self.frames[name].size)[:count])

    def changed(self, name, share, size=SIZE):
        """Some of the images that were changed, and the rest of them as they were."""
        rows = self.random.permutation(streams.CHANGED)[:size]
        count = self.random.binomial(size, share)
        return joined(self.frames[name].take(rows[:count]), self.frames["clean"].take(rows[count:]))

    def accuracy(self, frames):
        return 100 * float((self.judge.harm.answers(frames) == frames.labels).float().mean())

    def loss(self, name):
        return self.accuracy(self.changed(name, 0)) - self.accuracy(self.frames[name])

    def checks(self, batches):
        """In a row, so that their evidence adds up."""
        earlier = []
        for frames in batches:
            images = Collection.of("batch", [LostItem("", "")] * frames.size)
            batch = SampledBatch(images, frames, frames.size, 0)
            check, rises = self.judge.judge(batch, earlier, max_loss=MAX_LOSS)
            earlier = [rises, *earlier[:60]]
            yield check

    def first_alarm(self, batches):
        statuses = enumerate(check.status for check in self.checks(batches))
        return next((number for number, status in statuses if status == "alarm"), np.inf)


def trials(stream, foreign):
    def once(kind, frames, **facts):
        (check,) = stream.checks([frames])
        return {"kind": kind, "check": check, "truth": stream.accuracy(frames), **facts}

    clean = [stream.draw("clean", SIZE) for _ in range(CLEAN_BATCHES // len(MODELS))]
    for frames, check in zip(clean, stream.checks(clean), strict=True):
        yield {"kind": "clean", "check": check, "truth": stream.accuracy(frames)}
    small = (stream.draw("clean", SMALL) for _ in clean)
    yield from ({"kind": "clean, small", "check": check} for check in stream.checks(small))
    for name in (*streams.CHANGES, "other domain"):
        loss = stream.loss(name)
        kind = "harmless" if loss < HARMLESS else "harmful" if loss >= HARMFUL else "between"
        yield once(kind, stream.frames[name], change=name, loss=loss)
        if loss >= HARMFUL:
            drift = (stream.changed(name, min(points / loss, 1)) for points in range(1, 31))
            yield {"kind": "drift", "after": stream.first_alarm(drift) + 1, "change": name}
            small = (stream.changed(name, HARMFUL / loss, SMALL) for _ in range(30))
            yield {"kind": "harmful, small", "after": stream.first_alarm(small) + 1, "change": name}
    for name in (*streams.BLANKS, "frozen"):
        yield once("broken", stream.frames[name], change=name)
        yield once(
            "broken", joined(stream.draw("clean", 80), stream.draw(name, 20)), change=f"20% {name}"
        )
    for name, frames in foreign.items():
        yield once("foreign", joined(stream.draw("clean", 80), frames), change=name)


def peer_alarms(read):
    # Its import calls this, which torch no longer has.
    with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
        from dataeval.shift import DriftDomainClassifier, DriftMMD

    reference = read["reference"]["features"].numpy()
    peers = {"MMD": DriftMMD(), "Domain classifier": DriftDomainClassifier()}
    fitted = {name: peer.fit(reference) for name, peer in peers.items()}
    return {
        change: {
            n: bool(p.predict(read[change]["features"].numpy()).drifted) for n, p in fitted.items()
        }
        for change in (*streams.CHANGES, "other domain")
    }


def measure(args, names, others):
    read = streams.read(args.data, names, args.device)
    peers = peer_alarms(read) if args.peers and names in streams.UNSEEN else {}
    strangers = {
        o[0]: streams.read(args.data, o, args.device)["clean"] for o in others if o[0] != names[0]
    }
    rows = []
    for model in MODELS:
        stream = Stream(read, model)
        # The models never saw these, so the answers are those for the stream's own images.
        answers = stream.draw("clean", 20).answers
        foreign = {
            name: frames_of(columns, model).take(np.arange(20))._replace(answers=answers)
            for name, columns in strangers.items()
        }
        for trial in trials(stream, foreign):
            alarm = "check" in trial and trial["check"].status == "alarm"
            found = peers.get(trial.get("change"), {})
            rows.append(
                {"stream": ", ".join(names[:2]), "model": model, "alarm": alarm, **trial, **found}
            )
    return pd.DataFrame(rows)


def summary(name, table):
    def of(kind):
        return table[table["kind"] == kind]

    def tally(flags):
        return f"{int(flags.sum())} of {len(flags)}"

    scored = table.dropna(subset="truth").query("kind in ('harmless', 'between', 'harmful')")
    told = [
        (c.estimate, truth)
        for c, truth in scored[["check", "truth"]].to_numpy()
        if c.estimate.reliable
    ]
    in_range = pd.Series([e.low <= truth / 100 <= e.high for e, truth in told], dtype=bool)
    error = pd.Series([abs(100 * e.accuracy - truth) for e, truth in told], dtype=float).mean()
    return (
        name,
        *(
            tally(of(kind)["alarm"])
            for kind in ("clean", "clean, small", "harmless", "harmful", "broken", "foreign")
        ),
        tally(of("drift")["after"] < 15),
        f"{of('harmful, small')['after'].median():.0f}",
        f"{tally(in_range)}, {error:.1f}",
    )


def report(title, table):
    header = title, "Clean", "Clean, 20", "Harmless", "Harmful", "Broken", "Foreign", "Drift"
    groups = [*table.groupby("stream"), *table.groupby("model"), ("All", table)]
    print_table(
        (*header, "Batches of 20", "In range, error"), (summary(*group) for group in groups)
    )
    if "MMD" in table:
        kinds, tools = ("harmless", "harmful"), ["alarm", "MMD", "Domain classifier"]
        rates = ((k, *(f"{r:.0%}" for r in table[table["kind"] == k][tools].mean())) for k in kinds)
        print_table(("Alarms", "rootshift", *tools[1:]), rates)


if __name__ == "__main__":
    parser = compute_parser(__doc__)
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    args = parser.parse_args()
    for title, group in (("Tuned on", streams.TUNED), ("Unseen", streams.UNSEEN)):
        cases = [(args, names, streams.TUNED + group) for names in group]
        report(title, pd.concat(in_parallel(measure, cases, args.jobs), ignore_index=True))
