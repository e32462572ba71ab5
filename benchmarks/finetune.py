"""`finetune` beside `refine`: accuracy at the last step, with one set of settings."""

from functools import partial

import numpy as np

import rootshift
from benchmarks import tasks
from benchmarks.common import (
    OFFICE_TASKS,
    compute_parser,
    in_parallel,
    print_table,
    task_name,
    timed,
)

TASKS = {
    task_name(*pair).replace("→", ""): partial(tasks.office, source=pair[0], target=pair[1])
    for pair in OFFICE_TASKS
}
OFFICE = [*TASKS]
TASKS["digits"] = tasks.digit_samples


def compare(args, name):
    base, _, kind = name.partition(":")
    task = tasks.uneven(TASKS[base](args.data), kind or "full")
    score = partial(tasks.scores, task, args.device, backbone=args.backbone)
    training = rootshift.Training(train=args.train, steps=args.steps)
    time, finetuned = timed(partial(score, method="finetune", training=training))
    accuracies = score(method="none")[2], score(method="refine")[2], *finetuned[2:]
    return *(100 * np.array(accuracies)), time


def main():
    parser = compute_parser(__doc__)
    parser.add_argument("--backbone", default="dinov2-base")
    parser.add_argument("--tasks", nargs="+", default=OFFICE, help="such as WA, digits, AW:partial")
    parser.add_argument("--train", choices=("last", "all"))
    parser.add_argument("--steps", type=int)
    args = parser.parse_args()
    results = []

    def rows():
        cases = [(args, name) for name in args.tasks]
        for name, row in zip(args.tasks, in_parallel(compare, cases, args.jobs), strict=True):
            results.append(row)
            yield name, *np.round(row, 1)
        yield "Mean", *np.mean(results, axis=0).round(1)

    print_table(("Task", "none", "refine", "finetune", "Its estimate", "Seconds"), rows())


if __name__ == "__main__":
    main()
