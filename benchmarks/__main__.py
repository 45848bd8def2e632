"""Runs the suites and prints their results as Markdown, one table per suite."""

import argparse
import importlib
import pkgutil
import sys
import traceback
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import report
from benchmarks.results import Result, selection


def parse_arguments() -> argparse.Namespace:
    suite_names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(suite_names)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the results here")
    parser.add_argument("--case", default="", metavar="REGEX", help="only the cases that match")
    parser.add_argument("--peers", default="", metavar="REGEX", help="only these peer servers, or `none`")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.suites) - set(suite_names):
        parser.error(f"unknown suite {', '.join(sorted(unknown_names))}; choose from {', '.join(suite_names)}")
    arguments.suites = arguments.suites or suite_names
    return arguments


def main() -> None:
    arguments = parse_arguments()
    selection.cases, selection.peers = arguments.case, arguments.peers
    sections: dict[str, list[Result]] = {}
    failed_suites = []
    for name in arguments.suites:
        print(f"Running {name}", file=sys.stderr)
        try:
            suite = importlib.import_module(f"{suites.__name__}.{name}")
            suite_results = suite.run_suite(arguments.quick)
            if suite_results := [result for result in suite_results if selection.includes_case(result.case)]:
                sections[f"### `{name}`\n\n{suite.__doc__}"] = suite_results
        except Exception:  # A failing suite must not discard the results of the others.
            traceback.print_exc()
            failed_suites.append(name)
    results = [*suite_results for suite_results in sections.values()]
    print(report.format_markdown(sections))
    if arguments.json:
        arguments.json.write_text(report.format_json(results), encoding="utf-8")
    if failed_suites:
        sys.exit(f"Failed: {', '.join(failed_suites)}")
    if not results:
        sys.exit("No case was measured.")


if __name__ == "__main__":
    main()
