"""The first pass on synthetic incidents: python evals/incidents.py [--tuning] [--each N] [--only SOURCES]"""

import argparse
from dataclasses import replace

from langgraph_ctx.incident.analysis import first_pass
from langgraph_ctx.incident.sources import Sources
from langgraph_ctx.incident.synthetic import KINDS, generate

TUNING_SEEDS = 0
REPORTED_SEEDS = 10_000
PARTS = ("metrics", "logs", "alerts", "changes", "dependencies")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="use the tuning seeds, and list the misses")
    parser.add_argument("--each", type=int, default=50, help="incidents of each kind")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the sources to keep")
    options = parser.parse_args()
    first = TUNING_SEEDS if options.tuning else REPORTED_SEEDS
    right, top_three = dict.fromkeys(KINDS, 0), 0
    for kind in KINDS:
        for seed in range(first, first + options.each):
            incident = generate(kind, seed)
            sources = replace(Sources(), **{part: getattr(incident.sources, part) for part in options.only})
            named = [suspect.service for suspect in first_pass(sources, incident.query, now=incident.now).suspects]
            hit = next(iter(named), None) == incident.truth
            right[kind] += hit
            top_three += incident.truth in named[:3]
            if options.tuning and not hit:
                print(f"  {kind} {seed}: {incident.truth} was taken for {named}")
        print(f"{kind:<12}{right[kind]}/{options.each} right")
    faulty = options.each * (len(KINDS) - 1)
    print(f"Synthetic incidents, seeds {first} to {first + options.each - 1}, with {', '.join(options.only)}")
    print(f"right service first:         {(sum(right.values()) - right['healthy']) / faulty:.1%} of {faulty}")
    print(f"right service in the top 3:  {top_three / faulty:.1%}")
    print(f"healthy cases given a cause: {1 - right['healthy'] / options.each:.1%} of {options.each}")


if __name__ == "__main__":
    main()
