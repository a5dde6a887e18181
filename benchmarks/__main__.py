"""The command that runs the benchmarks."""

from importlib import import_module
from pathlib import Path

import click

from benchmarks.support.sections import BenchmarkOptions, print_table
from benchmarks.support.timing import get_cpu_seconds

# Each section's module defines `build_tables(options)`, and is imported only if selected.
SECTION_MODULES = {
    "streams": "benchmarks.streaming.public_streams",
    "single": "benchmarks.streaming.single_record",
    "cliffs": "benchmarks.streaming.worst_cases",
    "paper": "benchmarks.streaming.mcmp_paper",
    "scale": "benchmarks.streaming.scaling",
    "top": "benchmarks.top_n.ranking",
    "pcv": "benchmarks.top_n.pre_cutoff",
    "files": "benchmarks.streaming.detect_files",
    "quality": "benchmarks.quality.labeled",
    "flink": "benchmarks.flink.throughput",
}


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTION_MODULES)))
@click.option("--quick", is_flag=True, help="Smoke test on small inputs. Timings are unreliable.")
@click.option("--only", default="", metavar="REGEX", help="Run only cases whose names match.")
@click.option(
    "--figures",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(__file__).parent / "figures",
    help="The output directory for figures.  [default: benchmarks/figures]",
)
def main(sections: tuple[str, ...], quick: bool, only: str, figures: Path) -> None:
    """Print the selected sections, or all of them, as Markdown tables.

    Times are CPU time on one thread, the best of a few interleaved rounds.
    """
    for name in sections or SECTION_MODULES:
        start_seconds = get_cpu_seconds()
        for table in import_module(SECTION_MODULES[name]).build_tables(
            BenchmarkOptions(quick, only, figures)
        ):
            print_table(table)
        click.echo(f"{name} took {get_cpu_seconds() - start_seconds:.0f} CPU seconds.", err=True)


main()
