"""The command line. Each command is one call of a public function of `cleverly.evidence`."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

from cleverly import evidence
from cleverly.exceptions import CleverlyError, EvidenceError, RunError
lazy from cleverly.evidence.reporting.terminal import format_frame

EXIT_STATUS_HELP = """exit status:
  0  green
  1  a gated cell fails, is unresolved or is pending
  2  bad usage, input or declaration
  3  the evidence is stale, incomplete or altered"""


def build_parser() -> argparse.ArgumentParser:
    """Build the parser. It stores the name of the command's function in `function_name`."""
    parser = argparse.ArgumentParser(
        prog="cleverly",
        description="Prove an estimator right or wrong by simulation.",
        epilog=EXIT_STATUS_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, function_name: str = "", group: Any = commands) -> Any:
        command = group.add_parser(name, help=summary, description=summary)
        command.set_defaults(function_name=function_name or name)
        return command.add_argument

    add_option = add_command("init", "create a workspace that contains a working study")
    add_option("folder", metavar="DIR")

    add_option = add_command("new", "add a study file from the template")
    add_option("name", metavar="NAME")

    add_option = add_command("copy", "copy one of cleverly's R adapters or declared laws here, or list them")
    add_option("names", nargs="*", metavar="NAME")

    add_command("list", "show each study's state and verdict counts", "list_studies")

    add_option = add_command("plan", "estimate pass probabilities, replication counts and CPU time from a pilot")
    add_option("study", metavar="STUDY")
    add_option("--pilot", type=int, default=argparse.SUPPRESS, metavar="N", help="replications (default: 500)")
    _add_cluster_options(add_option)

    add_option = add_command("run", "fit the missing replications, judge them, and write the page")
    add_option("studies", nargs="*", metavar="STUDY", help="all by default")
    add_option("--out", metavar="DIR", help="write DIR/STUDY instead of reports/STUDY")
    add_option("--replications", type=int, metavar="N", help="override the replication count; requires --out")
    add_option("--fresh", action="store_true", help="refit every row, including those lost to a timeout")
    _add_cluster_options(add_option)
    _add_output_options(add_option)

    add_option = add_command("report", "write the pages from the stored rows")
    add_option("studies", nargs="*", metavar="STUDY", help="all by default")
    add_option("--check", action="store_true", help="write nothing; status 3 if a page would change")

    add_option = add_command("gate", "check that the evidence permits a release")
    add_option("studies", nargs="*", metavar="STUDY", help="all by default")
    add_option("--quick", action="store_true", help="replay only a sample, even where the code changed")
    add_option("--replay-all", action="store_true", help="replay every row, even where no code changed")
    add_option("--against", metavar="REF", help="reject rules relaxed without an amendment since this git revision")
    _add_cluster_options(add_option)
    _add_output_options(add_option)

    add_option = add_command("explain", "explain a cell's verdict")
    add_option("study", metavar="STUDY")
    add_option("patterns", nargs="*", metavar="TEXT", help="substrings of a cell's name (default: the red cells)")

    add_option = add_command("replay", "rerun or export one replication")
    add_option("study", metavar="STUDY")
    add_option("replication", type=int, metavar="REPLICATION")
    add_option("--scenario", metavar="NAME", help="its name, or a substring of it")
    add_option("--implementation", metavar="NAME")
    add_option("--export", metavar="FILE", help="write the sample as .csv, .parquet or .rds, and fit nothing")

    add_option = add_command("judge", "give verdicts for replication rows produced elsewhere")
    add_option("file", metavar="FILE", help="CSV or Parquet")
    add_option("--subject", metavar="NAME", help="the implementation that the others are compared with")
    add_option("--column", dest="columns", action="append", default=[], metavar="OURS=YOURS", help="map a column name")
    add_option("--truth", type=float, metavar="VALUE", help="for a file with no truth column")
    add_option("--failure-budget", type=float, default=0.0, metavar="FRACTION", help="at most 0.05")
    add_option("--out", metavar="DIR", help="write a page to DIR/NAME")
    _add_output_options(add_option)

    add_option = add_command("site", "build a static site of the manual and the evidence")
    add_option("--out", default="site", metavar="DIR")

    r_commands = commands.add_parser("r", help="manage R").add_subparsers(required=True, metavar="COMMAND")
    add_command("install", "build the pinned R environment", "install_r", r_commands)
    return parser


def _add_cluster_options(add_option: Any) -> None:
    add_option("--jobs", "-j", type=int, metavar="N", help="fit on N cores of this machine (default: all)")
    add_option("--scheduler", metavar="ADDRESS", help="fit on a running Dask cluster")
    add_option("--cluster", metavar="NAME", help="start a cluster described in cleverly.toml")
    add_option("--quiet", "-q", action="store_true", help="show no progress")


def _add_output_options(add_option: Any) -> None:
    add_option("--json", action="store_true", help="print the verdicts as JSON")
    add_option("--junit", type=Path, metavar="FILE", help="write one JUnit test for each cell")
    add_option("--summary", type=Path, metavar="FILE", help="append a Markdown summary, for a CI job")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    options = vars(build_parser().parse_args(argv))
    function_name = options.pop("function_name")
    as_json, junit_path, summary_path = (options.pop(key, None) for key in ("json", "junit", "summary"))
    arguments = [options.pop("study"), *options.pop("patterns")] if function_name == "explain" else []
    # SIGTERM from a job scheduler then closes clusters, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        result = getattr(evidence, function_name)(*arguments, **options)
        if junit_path:
            junit_path.parent.mkdir(parents=True, exist_ok=True)
            junit_path.write_bytes(result.to_junit())
        if summary_path:
            with summary_path.open("a", encoding="utf-8") as file:
                file.write(result.to_markdown())
        _print_text(result.to_json() if as_json else _format_result(result), sys.stdout)
    except (CleverlyError, OSError) as error:
        _print_text(f"cleverly: {error}", sys.stderr)
        return 3 if isinstance(error, EvidenceError | RunError) else 2
    except KeyboardInterrupt:
        _print_text("cleverly: interrupted; a run keeps its finished batches, and resumes from them", sys.stderr)
        return 130
    status = getattr(result, "status", 0)
    return 0 if function_name == "report" and status == 1 else status  # red cells do not make a page invalid


def _format_result(result: Any) -> str:
    if hasattr(result, "to_string"):
        return format_frame(result)
    return "\n".join(map(str, result)) if type(result) is list else str(result)


def _print_text(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:  # a reader such as `head` closed the pipe, which does not change the exit status
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


if __name__ == "__main__":
    sys.exit(main())
