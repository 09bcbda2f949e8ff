"""`python -m jaxrepro`: run a published experiment and print its table."""

import argparse
from collections.abc import Callable, Sequence

from ._experiments import linear, logistic, normal, synthetic


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m jaxrepro", description="Run a published experiment and print its table."
    )
    commands = parser.add_subparsers(title="experiments", required=True)

    def add_experiment(
        name: str, run: Callable[..., str], description: str, replications: int
    ) -> Callable[..., argparse.Action]:
        command = commands.add_parser(
            name,
            help=description,
            description=description,
            formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        )
        command.set_defaults(run_experiment=run)
        add_option = command.add_argument
        add_option("--replications", type=int, default=replications, help="for each row")
        add_option("--key", type=int, default=0, help="fixes all the randomness")
        if run is not synthetic.run_experiment:
            add_option(
                "--out",
                metavar="DIRECTORY",
                help="save here as the study runs, and resume from here",
            )
        return add_option

    add_option = add_experiment(
        "normal", normal.run_experiment, "intervals from clamped normal data", 1000
    )
    add_option(
        "--debiased", action="store_true", help="add the debiased bootstrap, which is slower"
    )
    add_option = add_experiment(
        "linear", linear.run_experiment, "tests of a linear regression's slope", 64
    )
    add_option("--n", type=int, nargs="+", default=[100, 200, 500], help="sample sizes")
    add_option("--slope", type=float, nargs="+", default=[0.0, 0.2, 0.6], help="true slopes")
    add_option("--clamp", type=float, nargs="+", default=[2.0], help="clamps")
    add_option = add_experiment(
        "logistic", logistic.run_experiment, "intervals for a logistic regression's slope", 16
    )
    add_option("--n", type=int, nargs="+", default=[100], help="sample sizes")
    add_option("--epsilon", type=float, nargs="+", default=[1.0, 10.0], help="privacy budgets")
    add_experiment(
        "synthetic", synthetic.run_experiment, "intervals from synthetic normal data", 10_000
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line."""
    parser = _create_parser()
    options = vars(parser.parse_args(arguments))
    try:
        print(options.pop("run_experiment")(**options))
    except (ValueError, OSError) as error:
        parser.exit(1, "\n".join([f"error: {error}", *getattr(error, "__notes__", []), ""]))
    except KeyboardInterrupt:
        advice = " Run the same command to resume." if options.get("out") else ""
        parser.exit(130, f"Interrupted.{advice}\n")


if __name__ == "__main__":
    main()
