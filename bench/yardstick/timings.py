"""Collects the timings of several stacks in turns, and prints Weft's speed-up over the best of the others.

A row holds only timings taken at one distance between the cores (see hop.h).
"""
import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable
from statistics import geometric_mean, median

from stacks import Stack

# How far apart the two cores are, by the most nanoseconds that a cache line takes from one to the other. Cases that
# do not measure it report 0, and fall under "any".
BANDS = {"any": 1, "twin": 45, "near": 140, "far": float("inf")}
# A case is compared in a band once every stack has this many samples there. One with no such band is run again.
MIN_SAMPLES, RETRIES = 2, 12
# Against a baseline, a case that takes this many times as long is listed.
REGRESSION = 1.05

Samples = dict[str, dict[str, dict[str, list[float]]]]  # case, band, stack: microseconds
Table = dict[str, dict[str, dict[str, float]]]


def band(hop: str) -> str:
    return next(name for name, end in BANDS.items() if float(hop) < end)


def comparable(samples: Samples, stacks: list[Stack]) -> Table:
    """The medians of each case, in the bands where every stack that runs it has enough samples."""
    table: Table = {}
    for case, by_band in samples.items():
        names = [stack.name for stack in stacks if stack.has_shmem or not case.startswith("shmem")]
        table[case] = {name: {stack: median(by_band[name][stack]) for stack in names} for name in BANDS
                       if all(len(by_band[name][stack]) >= MIN_SAMPLES for stack in names)}
    return table


def report(table: Table, names: list[str]) -> dict[str, float]:
    """Prints the table and returns Weft's speed-up for each case."""
    print(f"{'microseconds':30}{'cores':>6}" + "".join(f"{name:>12}" for name in names))
    ratios = defaultdict(list)
    for case, by_band in table.items():
        if not by_band:
            print(f"{case:30}the cores moved too often to compare: run it again")
        for distance, times in by_band.items():
            row = f"{case:30}{distance:>6}" + "".join(
                f"{times[name]:12.{3 if times[name] < 1000 else 0}f}" if name in times else f"{'-':>12}"
                for name in names)
            if "weft" in times and len(times) > 1:
                ratios[case].append(min(t for name, t in times.items() if name != "weft") / times["weft"])
                row += f"{ratios[case][-1]:9.2f}x"
            print(row)
    speedups = {case: geometric_mean(values) for case, values in ratios.items()}
    if speedups:
        worst = min(speedups, key=speedups.__getitem__)
        rival = "the baseline" if names == ["baseline", "weft"] else "the best peer"
        print(f"over {rival}, {len(speedups)} of {len(table)} cases: median {median(speedups.values()):.2f}x, "
              f"geometric mean {geometric_mean(speedups.values()):.2f}x, worst {speedups[worst]:.2f}x ({worst})")
        if rival == "the baseline":
            slower = [f"{case} ({1 / ratio - 1:+.0%})" for case, ratio in speedups.items() if 1 / ratio > REGRESSION]
            print(f"more than {REGRESSION - 1:.0%} slower:", ", ".join(slower) or "none")
    return speedups


def compare(args: argparse.Namespace, stacks: list[Stack], measure: Callable[[Stack, str], str],
            job_of: Callable[[str], str] = str) -> dict[str, float]:
    """Measures and reports. `measure` runs the cases whose names start with a text, and gives their lines of
    "case microseconds hop hop". `job_of` gives that text for a case that must be run again."""
    samples: Samples = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for turn in range(args.runs + RETRIES):
        unsettled = dict.fromkeys(job_of(case) for case, by_band in comparable(samples, stacks).items() if not by_band)
        for only in [args.only] if turn < args.runs else unsettled:
            # The order alternates, so that no stack gains from always running after another.
            for stack in stacks[::-1] if turn % 2 else stacks:
                rows = map(str.split, measure(stack, only).splitlines())
                for case, value, before, after in (row for row in rows if len(row) == 4):
                    by_band = samples[case]
                    # A timing during which the cores moved is dropped.
                    if band(before) == band(after):
                        by_band[band(before)][stack.name].append(float(value))
    if not samples:
        sys.exit(f"no case starts with {args.only}")
    table = comparable(samples, stacks)
    speedups = report(table, [stack.name for stack in stacks])
    if args.json:
        args.json.write_text(json.dumps({"microseconds": table, "speedups": speedups}, indent=1))
    return speedups


def report_groups(speedups: dict[str, float]) -> None:
    """Sums up the cases whose names are the same up to the last slash."""
    groups = defaultdict(list)
    for case, speedup in speedups.items():
        groups[case.rpartition("/")[0]].append(speedup)
    print(f"\n{'speed-up':30}{'cases':>6}{'geo. mean':>12}{'median':>12}{'worst':>12}{'behind':>12}")
    for group, ratios in groups.items():
        print(f"{group:30}{len(ratios):6}{geometric_mean(ratios):12.2f}{median(ratios):12.2f}{min(ratios):12.2f}"
              f"{sum(ratio < 1 for ratio in ratios):12}")
